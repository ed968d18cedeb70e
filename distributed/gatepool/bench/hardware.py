"""What this machine is, and the most that it can do."""

import platform
import resource
from typing import Any

import torch

from gatepool.bench.timing import seconds_each
from gatepool.engine.run import library_versions
from gatepool.engine.runtime import device_name
from gatepool.parallel import own_cores, world_size


def machine(device: torch.device) -> dict[str, Any]:
    return {
        "device": device_name(device),
        "ranks": world_size(),
        "cores_per_rank": own_cores(),
        "versions": {"python": platform.python_version()} | library_versions(),
    }


def limits(device: torch.device, dtype: torch.dtype) -> tuple[float, float]:
    """Bytes a second that a copy moves, and operations a second in a large matrix product."""
    on_gpu = device.type == "cuda"
    source = torch.ones(2**28 if on_gpu else 2**26, device=device)
    target, side = torch.empty_like(source), 8192 if on_gpu else 1536
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return (
        2 * source.nbytes / seconds_each(lambda: target.copy_(source), device, 0.3),
        2 * side**3 / seconds_each(lambda: matrix @ matrix, device, 0.3),
    )


def peak_gib(device: torch.device) -> float:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**30
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
