from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gatepool_kernels.backend import backend_for
from gatepool_kernels.batch_norm import reference
from gatepool_kernels.batch_norm.checks import check_batch_norm
from gatepool_kernels.batch_norm.standardise import Affine, affine_backward, standardise, standardise_backward
from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.batch_norm.statistics import Statistics, statistics
from gatepool_kernels.frames.source import Source
from gatepool_kernels.launch import as_rows, launching_on, uncompiled


def batch_norm(x: Tensor, norm: Norm, lengths: Tensor | None = None, *, relu: bool = False) -> Tensor:
    """`norm(x)`, then a ReLU if asked, in the dtype of `x`: [batch, channels] or [batch, rows, channels].

    `lengths` counts each sample's real rows. The others may hold anything, enter no statistic, and come out as zeros.
    """
    check_batch_norm(x, norm, lengths)
    if backend_for(x.device) == "reference":
        return reference.batch_norm(x, norm, lengths, relu=relu)
    # Four kernels read `x`, so if its layout needs a copy, it is made once, here.
    x, lengths = as_rows(x).view(x.shape), None if lengths is None else lengths.contiguous()
    out: Tensor = uncompiled(_BatchNorm.apply)(
        x if x.ndim == 3 else x[None], norm.weight.contiguous(), norm.bias.contiguous(), lengths, norm, relu
    )
    return out.view(x.shape)


class _BatchNorm(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, lengths: Tensor | None, norm: Norm, relu: bool
    ) -> Tensor:
        source = Source(x, lengths)
        with launching_on(x.device):
            stats = statistics(source, norm)
            ctx.save_for_backward(x, weight, bias, lengths, *stats)
            ctx.norm, ctx.relu = norm, relu
            return standardise(source, stats, x.dtype, Affine(weight, bias, relu))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, lengths, *saved_stats = ctx.saved_tensors
        stats, affine, d_x = Statistics(*saved_stats), Affine(weight, bias, ctx.relu), None
        with launching_on(x.device):
            d_out = d_out.contiguous()
            d_affine = affine_backward(d_out, x, lengths, stats, affine)
            if ctx.needs_input_grad[0]:
                d_x = standardise_backward(d_out, d_affine, x, lengths, stats, ctx.norm, affine)
        return d_x, *d_affine, None, None, None
