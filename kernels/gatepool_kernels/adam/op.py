import torch
from torch import Tensor

from gatepool_kernels.adam import kernels, reference
from gatepool_kernels.adam.checks import check_gradient, check_state, check_step
from gatepool_kernels.adam.state import AdamState, AdamStep, Factors
from gatepool_kernels.backend import backend_for
from gatepool_kernels.launch import launching_on
from gatepool_kernels.products import product_in_float32


def adam_update(state: AdamState, gradient: Tensor | Factors, scale: Tensor, step: AdamStep) -> None:
    """One step of AdamW, in place, on `scale * (gradient + penalty * weight)`. `Factors` are never expanded whole."""
    device = state.weight.device
    check_state(state)
    check_gradient(gradient, state.weight)
    check_step(scale, step, device)
    backend = reference if backend_for(device) == "reference" else kernels
    with torch.no_grad(), launching_on(device):
        backend.adam_update(state, gradient, scale, step)


def square_norm(state: AdamState, gradient: Tensor | Factors) -> Tensor:
    """The sum of the squares of `gradient + penalty * weight`: 0-dim float32, and not finite if the gradient is not."""
    device = state.weight.device
    check_state(state)
    check_gradient(gradient, state.weight)
    backend = reference if backend_for(device) == "reference" else kernels
    with torch.no_grad(), launching_on(device):
        if isinstance(gradient, Factors) and _gram_is_cheaper(state, len(gradient.inputs)):
            first, second = (product_in_float32(factor, factor.T) for factor in gradient)
            # Rounding can take a sum that cancels below zero.
            return first.mul_(second).sum().clamp_(min=0)
        total: Tensor = backend.square_norm(state, gradient)
        return total


def _gram_is_cheaper(state: AdamState, samples: int) -> bool:
    """Whether two [samples, samples] products cost less than forming the gradient piece by piece.

    Never with a penalty, whose cross term is by itself a product as large as the gradient's.
    """
    return not state.penalty and samples * sum(state.weight.shape) < state.weight.numel()
