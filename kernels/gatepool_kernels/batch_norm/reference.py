import torch
from torch import Tensor

from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.frames.state import Frames


def widen(x: Tensor) -> Tensor:
    """Half precision to float32; float64 stays as it is."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def batch_norm(x: Tensor, norm: Norm, lengths: Tensor | None = None, *, relu: bool = False) -> Tensor:
    mask = None if lengths is None else Frames(x, lengths).mask
    out = _masked(normalise(x, norm, mask), mask).to(x.dtype)
    return out.relu_() if relu else out


def normalise(x: Tensor, norm: Norm, mask: Tensor | None = None) -> Tensor:
    """Normalise the last axis of `x`, in at least float32, with statistics of the rows where `mask` holds.

    The other rows may hold anything, and come out as the bias.
    """
    centred, rstd = centre(_masked(widen(x), mask), norm, mask)
    return (centred * (norm.weight * rstd)).add_(norm.bias)


def centre(x: Tensor, norm: Norm, mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """`x` less its mean, and one over its deviation. Rows outside `mask` must be zeros, and stay so."""

    def total(values: Tensor) -> Tensor:
        local = values.flatten(0, -2).sum(0)
        return norm.sum_over_ranks(local) if norm.sum_over_ranks else local

    real = x.new_ones(*x.shape[:-1], 1) if mask is None else mask[..., None].to(x.dtype)
    if not norm.training:
        return torch.addcmul(x, real, -norm.running_mean), (widen(norm.running_var) + norm.eps).rsqrt()
    count = total(real)
    mean = total(x) / count.clamp(min=1)
    centred = torch.addcmul(x, real, -mean)
    var = total(centred * centred) / count.clamp(min=1)
    _update_running_statistics(norm, mean, var, count)
    return centred, (var + norm.eps).rsqrt()


def _masked(x: Tensor, mask: Tensor | None) -> Tensor:
    return x if mask is None else x.where(mask[..., None], 0)


@torch.no_grad()
def _update_running_statistics(norm: Norm, mean: Tensor, var: Tensor, count: Tensor) -> None:
    unbiased = var * count / (count - 1)
    usable = (count > 1) & unbiased.isfinite()
    for running, batch in ((norm.running_mean, mean), (norm.running_var, unbiased)):
        running.lerp_(batch.to(running.dtype).where(usable, running), norm.momentum)
