"""Seeded inputs for the optimiser's operations, and AdamW written out in float64."""

from dataclasses import dataclass, field

import torch

from gatepool_kernels import AdamState, AdamStep, Factors, adam_update, square_norm, use_backend
from tests.kernels.cases import assert_close, sampler

GUARD = 16


@dataclass
class AdamCase:
    """A norm and an update. Every tensor is placed `offset` elements past an aligned address, with NaN around it."""

    tensors: dict[str, torch.Tensor]
    penalty: float = 0.0
    weight_decay: float = 0.0
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    offset: int = 0
    buffers: list[torch.Tensor] = field(default_factory=list)

    def place(self, device):
        self.buffers.clear()
        return {name: self._guarded(t, device) if t.ndim else t.to(device) for name, t in self.tensors.items()}

    def _guarded(self, tensor, device):
        start = GUARD + self.offset
        buffer = torch.full((start + tensor.numel() + GUARD,), torch.nan, dtype=tensor.dtype, device=device)
        self.buffers.append(buffer)
        return buffer[start:-GUARD].view(tensor.shape).copy_(tensor)

    def run(self, t):
        state = AdamState(t["weight"], t["mean"], t["square"], t.get("copy"), self.penalty, self.weight_decay)
        gradient = t["gradient"] if "gradient" in t else Factors(t["inputs"], t["output_gradients"])
        norm = square_norm(state, gradient)
        step = AdamStep(t["learning_rate"], t["count"], t["skip"], self.betas, self.eps)
        adam_update(state, gradient, t["scale"], step)
        return {"norm": norm, **{name: t[name] for name in ("weight", "mean", "square", "copy") if name in t}}

    def actual(self, device, backend="triton"):
        with use_backend(backend):
            return self.run(self.place(device))

    def expected(self, device):
        t = {name: tensor.to(device, torch.float64) for name, tensor in self.tensors.items()}
        gradient = t["gradient"] if "gradient" in t else t["inputs"].T @ t["output_gradients"]
        gradient = gradient + self.penalty * t["weight"]
        (beta1, beta2), rate, scaled = self.betas, t["learning_rate"], t["scale"] * gradient
        mean = beta1 * t["mean"] + (1 - beta1) * scaled
        square = beta2 * t["square"] + (1 - beta2) * scaled**2
        direction = mean / (1 - beta1 ** t["count"]) / ((square / (1 - beta2 ** t["count"])).sqrt() + self.eps)
        weight = t["weight"] * (1 - rate * self.weight_decay) - rate * direction
        return {"norm": gradient.square().sum(), "weight": weight, "mean": mean, "square": square}

    def check(self, device, backend="triton"):
        actual = self.actual(device, backend)
        assert actual["norm"].dtype == torch.float32
        for buffer in self.buffers:
            assert buffer[: GUARD + self.offset].isnan().all()
            assert buffer[-GUARD:].isnan().all()
        if "copy" in actual:
            assert torch.equal(actual["copy"], actual["weight"].to(actual["copy"].dtype))
        assert_close({name: t for name, t in actual.items() if name != "copy"}, self.expected(device))
        return actual


def adam_case(shape, samples=None, dtype=torch.float32, *, copy=None, count=3, seed=0, **settings):
    """Factors of `samples` rows, or else a stored gradient. The step is as large as the weight, so its errors show."""
    randn = sampler(seed)
    tensors = {
        "weight": randn(*shape),
        "mean": 0.1 * randn(*shape),
        "square": 1e-3 * (1 + randn(*shape).abs()),
        "scale": torch.tensor(0.7),
        "learning_rate": torch.tensor(0.9),
        "count": torch.tensor(float(count)),
        "skip": torch.tensor(False),
    }
    if samples is None:
        tensors["gradient"] = randn(*shape).to(dtype)
    else:
        tensors["inputs"] = randn(samples, shape[0]).to(dtype)
        tensors["output_gradients"] = (randn(samples, shape[1]) / max(samples, 1) ** 0.5).to(dtype)
    if copy:
        tensors["copy"] = torch.full(shape, torch.nan, dtype=copy)
    return AdamCase(tensors, **settings)
