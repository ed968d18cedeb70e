"""This process's device, its process group and its kernels."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TypeVar

import torch
import torch.distributed as dist
import triton
from torch._C._distributed_c10d import FileStore, HashStore, Store

from gatepool.config import Config
from gatepool.environment import STORE_VARIABLE
from gatepool.errors import GatepoolError
from gatepool.parallel import gather_objects, local_rank, rank
from gatepool_kernels import use_backend

T = TypeVar("T")


def local_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    number = local_rank()
    if number >= torch.cuda.device_count():
        raise GatepoolError(f"there are more processes on this machine than its {torch.cuda.device_count()} GPUs")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"


def join_ranks(device: torch.device, *, even_alone: bool = False) -> None:
    """Join the launcher's process group. It lasts as long as the process, because DeepSpeed keeps hold of it."""
    size, number = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    if dist.is_initialized() or (size == 1 and not even_alone):
        return
    store: Store | None = None
    if size == 1 or STORE_VARIABLE in os.environ:
        # One machine needs no listening store, no name look-up and no outward interface.
        store = FileStore(os.environ[STORE_VARIABLE], size) if size > 1 else HashStore()
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    os.environ.setdefault("LOCAL_RANK", "0")
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", store=store, rank=number, world_size=size)


def on_first_rank(work: Callable[[], T]) -> T:
    """Run `work` on rank 0. Every rank waits for it, and gets its result or its error."""
    outcome: T | Exception | None = None
    if rank() == 0:
        try:
            outcome = work()
        except (GatepoolError, OSError) as error:
            outcome = error
    first = gather_objects(outcome)[0]
    if isinstance(first, Exception):
        raise first
    return first  # type: ignore[return-value]


def chosen_kernels(config: Config, device: torch.device) -> AbstractContextManager[None]:
    if config.kernels == "triton" and device.type != "cuda" and not triton.knobs.runtime.interpret:
        raise GatepoolError("kernels=triton needs a GPU, or TRITON_INTERPRET=1")
    return use_backend(None if config.kernels == "auto" else config.kernels)


@contextmanager
def repeatable() -> Iterator[None]:
    """Convolutions that give the same result every time, and that keep float32 whole."""
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
        yield
