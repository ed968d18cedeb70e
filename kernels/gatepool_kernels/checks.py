"""Argument checks. A kernel trusts its shapes, so a wrong one would read out of bounds."""

import torch
from torch import Tensor

from gatepool_kernels.backend import backend_for

KERNEL_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def check_axes(name: str, tensor: Tensor, *axes: str) -> None:
    if tensor.ndim != len(axes):
        raise ValueError(f"{name} must be [{', '.join(axes)}], not {list(tensor.shape)}")


def check_positive(**sizes: int) -> None:
    for name, size in sizes.items():
        if size < 1:
            raise ValueError(f"the number of {name} must be at least 1, not {size}")


def check_tensor(name: str, tensor: Tensor, shape: tuple[int, ...], device: torch.device) -> None:
    if tensor.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}")
    if tensor.device != device:
        raise ValueError(f"{name} must be on {device} with the other arguments, not on {tensor.device}")


def check_dtype(name: str, tensor: Tensor, dtype: torch.dtype) -> None:
    if tensor.dtype != dtype:
        raise TypeError(f"{name} must be {dtype}, not {tensor.dtype}")


def check_lengths(lengths: Tensor, batch: int, device: torch.device) -> None:
    check_tensor("lengths", lengths, (batch,), device)
    if lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise TypeError(f"lengths must be integers, not {lengths.dtype}")


def check_floats(name: str, tensor: Tensor, shape: tuple[int, ...], device: torch.device) -> None:
    check_tensor(name, tensor, shape, device)
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must be floating point, not {tensor.dtype}")
    if backend_for(device) == "triton" and tensor.dtype not in KERNEL_DTYPES:
        raise TypeError(
            f"{name} is {tensor.dtype}, but the Triton kernels take float32, bfloat16 or float16; "
            'use_backend("reference") takes float64 too'
        )
