"""This process's device and process group, from the variables that torchrun and the other launchers set."""

import os
import socket
from contextlib import suppress
from datetime import timedelta

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import FileStore, HashStore, Store
from torch.distributed.rendezvous import rendezvous

from gatepool.errors import GatepoolError
from gatepool.network import STORE_VARIABLE, route_to
from gatepool.parallel.world import COLLECTIVE_TIMEOUT, local_rank

_ARRIVAL_TIMEOUT = timedelta(minutes=30)


def local_device() -> torch.device:
    if not torch.cuda.is_available():
        return torch.device("cpu")
    number = local_rank()
    if number >= torch.cuda.device_count():
        raise GatepoolError(f"there are more processes on this machine than its {torch.cuda.device_count()} GPUs")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


def join_ranks(*, even_alone: bool = False) -> None:
    """Join the launcher's process group, unless this process is in one already."""
    size, number = int(os.environ.get("WORLD_SIZE", 1)), int(os.environ.get("RANK", 0))
    if dist.is_initialized() or (size == 1 and not even_alone):
        return
    store: Store
    if size == 1 or STORE_VARIABLE in os.environ:
        # One machine needs no listening store, no name look-up and no outward interface.
        store = FileStore(os.environ[STORE_VARIABLE], size) if size > 1 else HashStore()
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    else:
        store, *_ = next(rendezvous("env://", number, size, timeout=_ARRIVAL_TIMEOUT))
        # Gloo would go by host names, and a host's own often stands for a loopback address.
        if number == size - 1:
            store.set("first host", str(socket.getaddrinfo(os.environ["MASTER_ADDR"], None)[0][4][0]))
        os.environ.setdefault("GLOO_SOCKET_IFNAME", route_to(store.get("first host").decode()).interface)
    os.environ.setdefault("LOCAL_RANK", "0")
    backend = "nccl" if local_device().type == "cuda" else "gloo"
    if backend == "gloo" and size > 1:
        # Gloo's threads would preempt the holder of the lock that they then spin on, making a small sum 10x slower.
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    dist.init_process_group(backend, store=store, rank=number, world_size=size, timeout=COLLECTIVE_TIMEOUT)
