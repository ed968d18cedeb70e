from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gatepool_kernels.backend import backend_for
from gatepool_kernels.checks import check_axes, check_dtype, check_floats, check_positive, check_tensor
from gatepool_kernels.cross_entropy import reference
from gatepool_kernels.cross_entropy.kernels import loss, loss_backward
from gatepool_kernels.launch import as_rows, launching_on, uncompiled


def cross_entropy(probabilities: Tensor, labels: Tensor) -> Tensor:
    """The binary cross-entropy of [batch, classes], summed over classes and averaged over the batch, in float32.

    `labels` is [batch, most labels] class ids. Any other value, such as the padding -1, is ignored.
    """
    check_axes("probabilities", probabilities, "batch", "classes")
    check_axes("labels", labels, "batch", "most labels")
    check_positive(classes=probabilities.shape[1])
    check_floats("probabilities", probabilities, probabilities.shape, probabilities.device)
    check_tensor("labels", labels, (len(probabilities), labels.shape[1]), probabilities.device)
    check_dtype("labels", labels, torch.int64)
    if backend_for(probabilities.device) == "reference":
        return reference.cross_entropy(probabilities, labels)
    out: Tensor = uncompiled(_CrossEntropy.apply)(as_rows(probabilities), labels.contiguous())
    return out


class _CrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, probabilities: Tensor, labels: Tensor) -> Tensor:
        ctx.save_for_backward(probabilities, labels)
        with launching_on(probabilities.device):
            return loss(probabilities, labels)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor, None]:
        with launching_on(d_out.device):
            return loss_backward(d_out, *ctx.saved_tensors), None
