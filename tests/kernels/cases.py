"""Seeded inputs for each operation, and the comparison of a backend with the float64 reference."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch

from gatepool_kernels import Norm, context_gate, mixture, netvlad, use_backend

DTYPES = [torch.float32, torch.bfloat16, torch.float16]
# Relative errors. Half precision gets two of its epsilons, and eight for the gradients of NetVLAD's
# logit norm, where plain torch itself reaches four. test_netvlad.py also holds those to plain torch's mean.
TOLERANCE = {torch.float32: 1e-5, torch.bfloat16: 2**-6, torch.float16: 2**-9}
MOMENTUM, EPS = 0.3, 1e-3


@dataclass
class Case:
    """A call of one operation. The tensors named in `frozen` get no gradient."""

    call: Callable
    tensors: dict[str, torch.Tensor]
    d_out: torch.Tensor
    training: dict[str, bool] = field(default_factory=dict)
    frozen: set[str] = field(default_factory=set)

    def place(self, device, dtype=None):
        """Fresh copies of the tensors."""
        placed = {}
        for name, tensor in self.tensors.items():
            floating = tensor.is_floating_point()
            placed[name] = tensor.to(device, dtype if floating else None, copy=True)
            placed[name].requires_grad_(floating and name not in self.frozen and "running" not in name)
        return placed

    def forward(self, tensors, sum_over_ranks=None):
        arguments = {name: tensor for name, tensor in tensors.items() if "." not in name}
        for name, training in self.training.items():
            fields = (tensors[f"{name}.{f}"] for f in ("weight", "bias", "running_mean", "running_var"))
            arguments[name] = Norm(*fields, training, MOMENTUM, EPS, sum_over_ranks)
        return self.call(**arguments)

    def run(self, tensors, autocast=None, sum_over_ranks=None, d_out=None):
        """The output, every gradient and the running statistics, by name."""
        device = next(iter(tensors.values())).device
        with torch.autocast(device.type, autocast, enabled=autocast is not None):
            out = self.forward(tensors, sum_over_ranks)
        leaves = {name: tensor for name, tensor in tensors.items() if tensor.requires_grad}
        grads = torch.autograd.grad(out, list(leaves.values()), self.d_out.to(out) if d_out is None else d_out)
        running = {name: tensor for name, tensor in tensors.items() if "running" in name}
        return {"out": out.detach(), **{f"d_{n}": g for n, g in zip(leaves, grads, strict=True)}, **running}

    def actual(self, device, backend="triton", autocast=None):
        with use_backend(backend):
            return self.run(self.place(device), autocast)

    def expected(self, device):
        with use_backend("reference"):
            return self.run(self.place(device, torch.float64))

    def check(self, device, precision=torch.float32, *, backend="triton", autocast=None, vanishing=()):
        actual = self.actual(device, backend, autocast)
        assert_close(actual, self.expected(device), precision, vanishing)
        return actual


def relative_errors(actual, expected, vanishing=()):
    """A result named in `vanishing` is made of terms near 1 that cancel, so its error is taken against 1."""
    assert actual.keys() == expected.keys()
    errors = {}
    for name, want in expected.items():
        assert actual[name].shape == want.shape, name
        scale = want.norm().clamp(min=1.0 if name in vanishing else 1e-300)
        if name == "d_logit_norm.bias":
            # The bias mostly scales a cluster, which the norm undoes. The weight's gradient sums terms of
            # the same size with less cancellation, so it is the measure for rounding errors in both.
            scale = scale.maximum(expected["d_logit_norm.weight"].norm())
        errors[name] = ((actual[name].double() - want).norm() / scale).item()
    return errors


def assert_close(actual, expected, precision=torch.float32, vanishing=()):
    def limit(name):
        ill_conditioned = precision != torch.float32 and name.startswith("d_logit_norm")
        return TOLERANCE[precision] * (4 if ill_conditioned else 1)

    errors = relative_errors(actual, expected, vanishing)
    too_large = {name: error for name, error in errors.items() if not error <= limit(name)}
    assert not too_large, too_large


def assert_identical(first, second):
    assert first.keys() == second.keys()
    different = [name for name in first if not torch.equal(first[name], second[name])]
    assert not different, different


def sliced(tensor):
    """The same values, as columns of a wider tensor."""
    filler = torch.full_like(tensor[..., :3], 99)
    return torch.cat([filler, tensor, filler], -1)[..., filler.shape[-1] : -filler.shape[-1]]


def spaced(tensor):
    return torch.stack([tensor, torch.full_like(tensor, 99)], -1)[..., 0]


def transposed(tensor):
    return tensor.transpose(0, -1).contiguous().transpose(0, -1)


def sampler(seed):
    generator = torch.Generator().manual_seed(seed)
    return lambda *shape: torch.randn(shape, generator=generator)


def norm_tensors(name, channels, randn, dtype):
    return {
        f"{name}.weight": (1 + 0.3 * randn(channels)).to(dtype),
        f"{name}.bias": (0.3 * randn(channels)).to(dtype),
        f"{name}.running_mean": 0.3 * randn(channels),
        f"{name}.running_var": 1 + randn(channels).abs(),
    }


def upstream(randn, *shape):
    """An output gradient that every dtype holds exactly."""
    return (randn(*shape) * 32).round().clamp(-128, 128) / 32


def netvlad_case(lengths, frames, width, clusters, dtype=torch.float32, *, training=(True, True), stored=False, seed=0):
    """Padding is NaN. `stored` frames get no gradient."""
    randn, lengths = sampler(seed), torch.tensor(lengths, dtype=torch.int64)
    x = randn(len(lengths), frames, width) * (1 + 0.2 * randn(width)) + 0.5 * randn(width)
    x[torch.arange(frames) >= lengths[:, None]] = torch.nan
    tensors = {
        "frames": x.to(dtype),
        "lengths": lengths,
        "assignment": (randn(clusters, width) / width**0.5).to(dtype),
        "centres": (0.5 * randn(clusters, width)).to(dtype),
        **norm_tensors("frame_norm", width, randn, dtype),
        **norm_tensors("logit_norm", clusters, randn, dtype),
    }
    modes = dict(zip(("frame_norm", "logit_norm"), training, strict=True))
    d_out = upstream(randn, len(lengths), clusters * width)
    return Case(netvlad, tensors, d_out, modes, {"frames"} if stored else set())


def gate_case(shape, dtype=torch.float32, *, training=True, seed=0):
    randn = sampler(seed)
    tensors = {
        "values": randn(*shape).to(dtype),
        "logits": (2 * randn(*shape) + randn(shape[-1])).to(dtype),
        **norm_tensors("norm", shape[-1], randn, dtype),
    }
    return Case(context_gate, tensors, upstream(randn, *shape), {"norm": training})


def mixture_case(batch, experts, classes, dtype=torch.float32, *, seed=0):
    randn = sampler(seed)
    tensors = {
        "gates": (2 * randn(batch, experts + 1, classes)).to(dtype),
        "experts": (2 * randn(batch, experts, classes)).to(dtype),
    }
    return Case(mixture, tensors, upstream(randn, batch, classes))
