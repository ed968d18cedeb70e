"""Runs each check on every rank, and puts the findings together."""

import socket
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from gatepool.doctor import cluster, machine
from gatepool.doctor.machine import Finding
from gatepool.errors import some
from gatepool.parallel import beat, gather_objects, join_ranks, watching, world_size
from gatepool.storage import locate

_STALL_SECONDS = 600
_REINSTALL = "install gatepool again with --constraint constraints.txt"
_NETWORK = "set NCCL_DEBUG=INFO to see the links in use, and NCCL_SOCKET_IFNAME to choose one"


def diagnose(folders: Sequence[str | Path] = ()) -> dict[str, Any]:
    """`folders` are where runs will be written; by default the current one."""
    join_ranks()
    checks: list[tuple[str, Callable[[], Finding], str]] = [
        ("driver", machine.driver, "reinstall the NVIDIA driver, or restart the machine after its upgrade"),
        ("GPUs", machine.gpus, "free the GPU, or install the torch build that suits it"),
        ("DALI", machine.dali, _REINSTALL),
        ("Triton", machine.triton, "install a C compiler and Python's headers, or train with kernels=reference"),
        ("DeepSpeed", machine.deepspeed, _REINSTALL),
        *(
            (f"storage {folder}", partial(cluster.storage, locate(folder)), "check its permissions and credentials")
            for folder in folders or ["."]
        ),
    ]
    together = [("all-reduce", cluster.all_reduce, _NETWORK), ("fast path", cluster.fast_path, _NETWORK)]
    with watching(_STALL_SECONDS):
        rows = [row for check in checks for row in _on_every_rank(*check)]
        if world_size() > 1 and all(row["status"] != "failed" for row in rows if not row["name"].startswith("storage")):
            rows += [row for check in together for row in _on_every_rank(*check)]
    return {"ok": all(row["status"] != "failed" for row in rows), "checks": rows}


def _on_every_rank(name: str, check: Callable[[], Finding], remedy: str) -> list[dict[str, str]]:
    beat(f"checking {name}")
    try:
        finding = check()
    except Exception as error:  # Whatever a broken library raises is the finding.
        finding = Finding("failed", " ".join(str(error).split())[:300] or type(error).__name__, remedy)
    hosts = defaultdict(set)
    for each, host in gather_objects((finding, socket.gethostname())):
        hosts[each].add(host)
    return [
        {"name": name, **each._asdict()} | ({"hosts": some(sorted(own))} if len(hosts) > 1 else {})
        for each, own in hosts.items()
    ]
