from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gatepool_kernels.backend import backend_for
from gatepool_kernels.checks import check_axes, check_floats, check_positive
from gatepool_kernels.launch import launching_on, uncompiled
from gatepool_kernels.mixture import reference
from gatepool_kernels.mixture.kernels import mix, mix_backward


def mixture(gates: Tensor, experts: Tensor) -> Tensor:
    """Class probabilities [batch, classes] from a mixture of logistic experts, in at least float32.

    `experts` is [batch, experts, classes]. `gates` has one row more, for an expert that always says 0.
    """
    check_axes("experts", experts, "batch", "experts", "classes")
    batch, count, classes = experts.shape
    check_positive(experts=count, classes=classes)
    check_floats("experts", experts, experts.shape, experts.device)
    check_floats("gates", gates, (batch, count + 1, classes), experts.device)
    if backend_for(experts.device) == "reference":
        return reference.mixture(gates, experts)
    out: Tensor = uncompiled(_Mixture.apply)(gates, experts)
    return out


class _Mixture(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, experts: Tensor) -> Tensor:
        ctx.save_for_backward(gates, experts)
        with launching_on(gates.device):
            return mix(gates, experts)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, Tensor]:
        with launching_on(d_out.device):
            return mix_backward(d_out, *ctx.saved_tensors)
