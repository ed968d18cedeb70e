import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import joblib

COLLECTIVE_TIMEOUT = timedelta(days=7)
"""Ranks may finish a share of `pack` hours apart. Stalls are for the engine's watchdog, which can name the rank."""


_is_alone = ContextVar("is_alone", default=False)


def distributed() -> Any:
    """torch.distributed if this process works with others. Asking does not import torch, which takes seconds."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_initialized() and not _is_alone.get() else None


@contextmanager
def alone() -> Iterator[None]:
    """In here this thread acts as the only rank, and so waits for no other."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def rank() -> int:
    return int(group.get_rank()) if (group := distributed()) else 0


def world_size() -> int:
    return int(group.get_world_size()) if (group := distributed()) else 1


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", 0))


def local_world_size() -> int:
    """Ranks that share this machine's cores."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def own_cores() -> int:
    """This rank's share of the cores that the process may use."""
    return max(1, int(joblib.cpu_count()) // local_world_size())
