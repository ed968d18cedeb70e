"""The kernels and library settings that a command runs under."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

import torch
import triton

from gatepool.config import Config
from gatepool.errors import GatepoolError
from gatepool_kernels import use_backend


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def chosen_kernels(config: Config, device: torch.device) -> AbstractContextManager[None]:
    if config.kernels == "triton" and device.type != "cuda" and not triton.knobs.runtime.interpret:
        raise GatepoolError("kernels=triton needs a GPU, or TRITON_INTERPRET=1")
    return use_backend(None if config.kernels == "auto" else config.kernels)


@contextmanager
def repeatable() -> Iterator[None]:
    """Convolutions that give the same result every time, and that keep float32 whole."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
        yield
