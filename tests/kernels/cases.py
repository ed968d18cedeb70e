"""Seeded inputs for each operation, and the comparison of a backend with the float64 reference."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch

from gatepool_kernels import (
    Clusters,
    Frames,
    Norm,
    batch_norm,
    context_gate,
    cross_attention,
    cross_entropy,
    mixture,
    netvlad,
    soft_assign,
    unit_scales,
    use_backend,
)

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
        if name.endswith("logit_norm.bias"):
            # The bias mostly scales a cluster, which the norm undoes. The weight's gradient sums terms of
            # the same size with less cancellation, so it is the measure for rounding errors in both.
            scale = scale.maximum(expected[name.replace("bias", "weight")].norm())
        errors[name] = ((actual[name].double() - want).norm() / scale).item()
    return errors


def assert_close(actual, expected, precision=torch.float32, vanishing=()):
    def limit(name):
        ill_conditioned = precision != torch.float32 and name.startswith("d_") and "logit_norm" in name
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


def as_frames(frames, lengths, picks=None, scales=None, *, precision):
    """For the float64 reference, bytes are decoded here, by the published formula."""
    if frames.dtype == torch.uint8 and precision == torch.float64:
        frames = frames.double() * 4 / 255 + 4 / 512 - 2
    return Frames(frames, lengths, picks, scales)


def modality(assignment, centres, frame_norm, logit_norm, **frames):
    return as_frames(**frames, precision=assignment.dtype), Clusters(assignment, centres, frame_norm, logit_norm)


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
    return Case(lambda **named: netvlad([modality(**named)]), tensors, d_out, modes, {"frames"} if stored else set())


def feature_tensors(lengths, frames, width, dtype=torch.uint8, *, picked_from=None, scaled=False, seed=0):
    """Stored features. Whatever must not be read is NaN or a wild pick, and the scales are wider than the frames."""
    randn, lengths = sampler(seed), torch.tensor(lengths, dtype=torch.int64)
    padding = torch.arange(frames) >= lengths[:, None]
    x = randn(len(lengths), frames if picked_from is None else picked_from, width) + 0.5 * randn(width)
    x = (128 + 50 * x).clamp(0, 255) if dtype == torch.uint8 else x
    tensors = {"frames": x.to(dtype), "lengths": lengths}
    if picked_from is not None:
        picks = (1e4 * randn(*padding.shape)).long() % max(picked_from, 1)
        tensors["picks"] = picks.masked_fill(padding, 2**40)
        unread = torch.ones(len(lengths), picked_from + 1, dtype=torch.bool)
        unread = unread.scatter(1, picks.masked_fill(padding, picked_from), False)[:, :-1]
    else:
        unread = padding
    if dtype != torch.uint8:
        tensors["frames"][unread] = torch.nan
    if scaled:
        scales = (0.5 + randn(*padding.shape).abs()).masked_fill(padding, torch.nan)
        tensors["scales"] = torch.nn.functional.pad(scales, (0, 3), value=torch.nan)
    return tensors


def scales_of(modalities, device, backend="triton", precision=None):
    """`unit_scales` of some results of `feature_tensors`."""
    placed = (Case(None, tensors, None, frozen=set(tensors)).place(device, precision) for tensors in modalities)
    with use_backend(backend):
        return unit_scales([as_frames(**tensors, precision=precision) for tensors in placed])


def features_case(lengths, frames, width, clusters, dtype=torch.uint8, *, training=(True, True), **features):
    """NetVLAD on stored features of `dtype`, with float32 parameters."""
    case = netvlad_case(lengths, 0, width, clusters, training=training, seed=features.get("seed", 0) + 1)
    case.tensors |= feature_tensors(lengths, frames, width, dtype, **features)
    case.frozen = {"frames", "scales"}
    return case


def joint_case(*cases):
    """NetVLAD cases as the modalities of one call. Each name starts with its modality's number."""

    def call(**named):
        parts = [{n[2:]: value for n, value in named.items() if n[0] == str(i)} for i in range(len(cases))]
        return netvlad([modality(**part) for part in parts])

    return Case(
        call,
        {f"{i}/{name}": tensor for i, case in enumerate(cases) for name, tensor in case.tensors.items()},
        torch.cat([case.d_out for case in cases], 1),
        {f"{i}/{name}": mode for i, case in enumerate(cases) for name, mode in case.training.items()},
        {f"{i}/{name}" for i, case in enumerate(cases) for name in case.frozen},
    )


def norm_case(shape, lengths=None, dtype=torch.float32, *, relu=False, training=True, seed=0):
    """Padding is NaN, in the output's gradient too."""
    randn = sampler(seed)
    tensors = {"x": (2 * randn(*shape) + randn(shape[-1])).to(dtype), **norm_tensors("norm", shape[-1], randn, dtype)}
    d_out = upstream(randn, *shape)
    if lengths is not None:
        tensors["lengths"] = torch.tensor(lengths, dtype=torch.int64)
        padding = torch.arange(shape[1]) >= tensors["lengths"][:, None]
        tensors["x"][padding] = d_out[padding] = torch.nan
    return Case(partial(batch_norm, relu=relu), tensors, d_out, {"norm": training})


def assign_case(shape, lengths, groups=1, dtype=torch.float32, *, training=True, seed=0):
    case = norm_case(shape, lengths, dtype, training=training, seed=seed)
    case.call, case.d_out = lambda x, **rest: soft_assign(x, groups=groups, **rest), case.d_out.nan_to_num()
    return case


def attention_case(query_lengths, context_lengths, dtype=torch.float32, *, steered=False, seed=0):
    """Steered, the output is the relevance with the weights beside it. Padding is NaN."""
    randn, rows, cols = sampler(seed), max(1, *query_lengths), max(1, *context_lengths)
    queries, contexts = (
        torch.nn.functional.normalize(randn(len(lengths), size, 12) + 0.3, dim=-1)
        for lengths, size in ((query_lengths, rows), (context_lengths, cols))
    )
    lengths = {"query_lengths": torch.tensor(query_lengths)[:, None], "context_lengths": torch.tensor(context_lengths)}
    for vectors, own in zip((queries, contexts), lengths.values(), strict=True):
        vectors[torch.arange(vectors.shape[1]) >= own.view(-1, 1)] = torch.nan
    affinity = torch.einsum("aqd,bcd->abqc", queries, contexts).to(dtype)
    tensors = {"affinity": affinity, "gram": (contexts @ contexts.mT).to(dtype), **lengths}
    if steered:
        tensors["steering"] = (affinity + randn(*affinity.shape)).to(dtype)

    def call(**given):
        relevance, weights = cross_attention(**given, sharpness=4.0, with_weights=steered)
        return torch.cat([relevance[..., None], weights], -1) if steered else relevance

    return Case(call, tensors, upstream(randn, *affinity.shape[:3], *[cols + 1] * steered))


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


def loss_case(batch, classes, slots, dtype=torch.float32, *, seed=0):
    """About half of the labels are padding, and some repeat."""
    randn = sampler(seed)
    labels = ((1e5 * randn(batch, slots)).long() % classes).masked_fill(randn(batch, slots) > 0, -1)
    tensors = {"probabilities": (2 * randn(batch, classes) - 2).sigmoid().to(dtype), "labels": labels}
    return Case(cross_entropy, tensors, torch.tensor(0.375))
