import torch
from torch import Tensor

from gatepool_kernels.adam.state import AdamState, AdamStep, Factors
from gatepool_kernels.checks import check_axes, check_dtype, check_floats, check_tensor


def check_state(state: AdamState) -> None:
    tensors = {"weight": state.weight, "mean": state.mean, "square": state.square}
    for name, tensor in tensors.items():
        check_dtype(name, tensor, torch.float32)
    if state.copy is not None:
        tensors["copy"] = state.copy
    for name, tensor in tensors.items():
        check_floats(name, tensor, state.weight.shape, state.weight.device)
        if not tensor.is_contiguous():
            raise ValueError(f"{name} is updated in place, so it must be contiguous; its strides are {tensor.stride()}")


def check_gradient(gradient: Tensor | Factors, weight: Tensor) -> None:
    if not isinstance(gradient, Factors):
        check_floats("gradient", gradient, weight.shape, weight.device)
        return
    check_axes("a weight whose gradient is Factors", weight, "in", "out")
    check_axes("inputs", gradient.inputs, "samples", "in")
    for name, factor, width in zip(Factors._fields, gradient, weight.shape, strict=True):
        check_floats(name, factor, (len(gradient.inputs), width), weight.device)


def check_step(scale: Tensor, step: AdamStep, device: torch.device) -> None:
    for name, scalar, dtype in (
        ("scale", scale, torch.float32),
        ("learning_rate", step.learning_rate, torch.float32),
        ("count", step.count, torch.float32),
        ("skip", step.skip, torch.bool),
    ):
        check_tensor(name, scalar, (), device)
        check_dtype(name, scalar, dtype)
    if not all(0 <= beta < 1 for beta in step.betas):
        raise ValueError(f"betas must be at least 0 and below 1, not {step.betas}")
