"""Prepares tensors and the device for a kernel launch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor


@contextmanager
def launching_on(device: torch.device) -> Iterator[None]:
    """Triton launches on the current device, whatever its arguments; and we choose dtypes, not autocast."""
    current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    with current, torch.autocast(device.type, enabled=False):
        yield


def uncompiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """torch.compile is to compile around the kernels, and not to trace their launches.

    As a decorator, `disable` would import the compiler for everyone.
    """
    return torch.compiler.disable(function) if torch.compiler.is_compiling() else function


def as_rows(x: Tensor) -> Tensor:
    """[rows, last axis] with adjacent columns. A slice of a wider tensor is not copied."""
    rows = x.flatten(0, -2)
    return rows if rows.stride(1) == 1 else rows.contiguous()


def row_stride(rows: Tensor) -> int | None:
    """None for adjacent rows, whose stride a kernel knows as its width.

    Of an integer argument Triton learns only whether 16 divides it, so it would load rows of 24 a value at a time.
    """
    return None if rows.stride(0) == rows.shape[1] else rows.stride(0)
