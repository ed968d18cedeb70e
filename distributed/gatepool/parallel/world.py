import os
from datetime import timedelta

import joblib
import torch.distributed as dist

COLLECTIVE_TIMEOUT = timedelta(days=7)
"""Ranks may finish a share of `pack` hours apart. Stalls are for the engine's watchdog, which can name the rank."""


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def local_world_size() -> int:
    """Ranks that share this machine's cores."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def own_cores() -> int:
    """This rank's share of the cores that the process may use."""
    return max(1, int(joblib.cpu_count()) // local_world_size())
