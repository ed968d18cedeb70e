"""NetVLAD's assignment on its own, for the pooling methods that do something else with it."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from gatepool_kernels.backend import backend_for
from gatepool_kernels.batch_norm.checks import check_batch_norm
from gatepool_kernels.batch_norm.standardise import standardise_backward
from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.batch_norm.statistics import Statistics, statistics
from gatepool_kernels.frames.source import Source
from gatepool_kernels.launch import launching_on, uncompiled
from gatepool_kernels.netvlad import reference
from gatepool_kernels.netvlad.assign import assign, assign_backward
from gatepool_kernels.tiling import covering


def soft_assign(logits: Tensor, norm: Norm, lengths: Tensor, groups: int = 1) -> Tensor:
    """A softmax over each of `groups` equal parts of `norm(logits)`, for [batch, frames, width]. Padding gives 0."""
    check_batch_norm(logits, norm, lengths)
    if groups < 1 or logits.shape[-1] % groups:
        raise ValueError(f"{groups} groups do not divide a width of {logits.shape[-1]}")
    if backend_for(logits.device) == "reference":
        return reference.soft_assign(logits, norm, lengths, groups)
    tensors = (each.contiguous() for each in (logits, norm.weight, norm.bias, lengths))
    out: Tensor = uncompiled(_SoftAssign.apply)(*tensors, norm, groups)
    return out


class _SoftAssign(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, weight: Tensor, bias: Tensor, lengths: Tensor, norm: Norm, groups: int
    ) -> Tensor:
        ctx.norm, ctx.strips = norm, _Strips(groups, logits.shape[-1] // groups)
        with launching_on(logits.device):
            stats = statistics(Source(logits, lengths), norm)
            ctx.save_for_backward(logits, lengths, weight, bias, *stats)
            weights, _ = assign(*ctx.strips.arguments(logits, lengths, stats, weight, bias))
            trimmed: Tensor = ctx.strips.trim(weights)
            return trimmed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        logits, lengths, weight, bias, *saved_stats = ctx.saved_tensors
        stats, strips = Statistics(*saved_stats), ctx.strips
        with launching_on(logits.device):
            d_out = strips.fill(d_out).clone(memory_format=torch.contiguous_format)  # The kernel writes over it.
            d_mass = d_out.new_zeros(len(d_out), d_out.shape[-1], dtype=torch.float32)
            gradients = assign_backward(d_out, d_mass, *strips.arguments(logits, lengths, stats, weight, bias))
            d_standard, d_affine = map(strips.trim, gradients)
            d_logits = standardise_backward(d_standard, d_affine, logits, lengths, stats, ctx.norm)
        return d_logits, *d_affine, None, None, None


class _Strips:
    """A group must be one strip of the kernels' tiles, so it is filled up with clusters that get nothing."""

    def __init__(self, groups: int, clusters: int) -> None:
        self._groups, self._clusters = groups, clusters
        self._extra = covering(clusters) - clusters if groups > 1 else 0

    def fill(self, x: Tensor, value: float = 0) -> Tensor:
        return (
            F.pad(x.unflatten(-1, (self._groups, -1)), (0, self._extra), value=value).flatten(-2) if self._extra else x
        )

    def trim(self, x: Tensor) -> Tensor:
        return x.reshape(*x.shape[:-1], self._groups, -1)[..., : self._clusters].flatten(-2).contiguous()

    def arguments(self, logits: Tensor, lengths: Tensor, stats: Statistics, weight: Tensor, bias: Tensor) -> Any:
        stats = stats._replace(mean=self.fill(stats.mean), rstd=self.fill(stats.rstd))
        return self.fill(logits), lengths, stats, self.fill(weight), self.fill(bias, -torch.inf), self._groups
