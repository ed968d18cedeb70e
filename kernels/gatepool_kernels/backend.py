"""Chooses between an operation's Triton kernels and its reference."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import torch

Backend = Literal["triton", "reference"]

_forced: Backend | None = None


def backend_for(device: torch.device) -> Backend:
    """Triton on a GPU and the reference elsewhere, unless `use_backend` says otherwise."""
    return _forced or ("triton" if device.type == "cuda" else "reference")


@contextmanager
def use_backend(backend: Backend | None) -> Iterator[None]:
    """Force one backend in this process. Triton runs on a CPU only under TRITON_INTERPRET=1."""
    global _forced
    previous, _forced = _forced, backend
    try:
        yield
    finally:
        _forced = previous
