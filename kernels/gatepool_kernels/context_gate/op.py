from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gatepool_kernels.backend import backend_for
from gatepool_kernels.batch_norm.checks import check_norm
from gatepool_kernels.batch_norm.standardise import standardise_backward
from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.batch_norm.statistics import Statistics, statistics
from gatepool_kernels.checks import check_floats, check_positive
from gatepool_kernels.context_gate import reference
from gatepool_kernels.context_gate.kernels import gate, gate_backward
from gatepool_kernels.frames.source import Source
from gatepool_kernels.launch import as_rows, launching_on, uncompiled


def context_gate(values: Tensor, logits: Tensor, norm: Norm) -> Tensor:
    """`values * sigmoid(norm(logits))` in the dtype of `values`. Both are [batch, ..., channels]."""
    if values.ndim < 2:
        raise ValueError(f"values must be [batch, ..., channels], not {list(values.shape)}")
    check_positive(channels=values.shape[-1])
    check_floats("values", values, values.shape, values.device)
    check_floats("logits", logits, values.shape, values.device)
    check_norm("norm", norm, values.shape[-1], values.device)
    if backend_for(values.device) == "reference":
        return reference.context_gate(values, logits, norm)
    out: Tensor = uncompiled(_ContextGate.apply)(
        as_rows(values), as_rows(logits), norm.weight.contiguous(), norm.bias.contiguous(), norm
    )
    return out.view(values.shape)


class _ContextGate(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, logits: Tensor, weight: Tensor, bias: Tensor, norm: Norm) -> Tensor:
        with launching_on(values.device):
            # To the BatchNorm kernels, the batch is one video with no padding.
            stats = statistics(Source(logits[None]), norm)
            ctx.save_for_backward(values, logits, weight, bias, *stats)
            ctx.norm = norm
            return gate(values, logits, stats, weight, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        values, logits, weight, bias, *saved_stats = ctx.saved_tensors
        stats = Statistics(*saved_stats)
        with launching_on(values.device):
            d_values, d_standard, d_affine = gate_backward(as_rows(d_out), values, logits, stats, weight, bias)
            d_logits = standardise_backward(d_standard, d_affine, logits[None], None, stats, ctx.norm)
        return d_values, d_logits[0], *d_affine, None
