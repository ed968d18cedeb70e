import torch
from torch import Tensor

from gatepool_kernels.batch_norm.state import Norm


def widen(x: Tensor) -> Tensor:
    """Half precision to float32; float64 stays as it is."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def batch_norm(x: Tensor, norm: Norm, mask: Tensor | None = None) -> Tensor:
    """Normalise the last axis of `x`, in at least float32, with statistics of the rows where `mask` holds.

    The other rows may hold anything, and come out as the bias.
    """

    def masked(values: Tensor) -> Tensor:
        return values if mask is None else values.where(mask[..., None], 0)

    def total(values: Tensor) -> Tensor:
        local = values.flatten(0, -2).sum(0)
        return norm.sum_over_ranks(local) if norm.sum_over_ranks else local

    x = widen(x)
    if norm.training:
        count = total(masked(x.new_ones(*x.shape[:-1], 1)))
        mean = total(masked(x)) / count.clamp(min=1)
        centred = masked(x - mean)
        var = total(centred.square()) / count.clamp(min=1)
        _update_running_statistics(norm, mean, var, count)
    else:
        centred, var = masked(x - norm.running_mean), widen(norm.running_var)
    return torch.addcmul(norm.bias, centred, norm.weight * (var + norm.eps).rsqrt())


@torch.no_grad()
def _update_running_statistics(norm: Norm, mean: Tensor, var: Tensor, count: Tensor) -> None:
    unbiased = var * count / (count - 1)
    usable = (count > 1) & unbiased.isfinite()
    for running, batch in ((norm.running_mean, mean), (norm.running_var, unbiased)):
        running.lerp_(batch.to(running.dtype).where(usable, running), norm.momentum)
