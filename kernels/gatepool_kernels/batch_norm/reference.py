import torch
from torch import Tensor

from gatepool_kernels.batch_norm.state import Norm


def widen(x: Tensor) -> Tensor:
    """Half precision to float32; float64 stays as it is."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def batch_norm(x: Tensor, norm: Norm, mask: Tensor | None = None) -> Tensor:
    """Normalise the last axis of `x`, in at least float32, with statistics of the rows where `mask` holds."""
    x = widen(x)
    mean, var = _batch_statistics(x, norm, mask) if norm.training else (norm.running_mean, norm.running_var)
    return torch.addcmul(norm.bias, x - mean, norm.weight * (var + norm.eps).rsqrt())


def _batch_statistics(x: Tensor, norm: Norm, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    rows = x.flatten(0, -2)
    counted = torch.ones_like(rows[:, :1]) if mask is None else mask.reshape(-1, 1)

    def total(values: Tensor) -> Tensor:
        local = (values if mask is None else values.where(counted, 0)).sum(0)
        return norm.sum_over_ranks(local) if norm.sum_over_ranks else local

    count = total(counted.to(x.dtype))
    mean = total(rows) / count.clamp(min=1)
    var = total((rows - mean).square()) / count.clamp(min=1)
    with torch.no_grad():
        unbiased = var * count / (count - 1)
        usable = (count > 1) & unbiased.isfinite()
        for running, batch in ((norm.running_mean, mean), (norm.running_var, unbiased)):
            running.lerp_(batch.to(running.dtype).where(usable, running), norm.momentum)
    return mean, var
