"""A Ray cluster on the nodes of a Slurm job, for as long as the first node's search lasts."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NoReturn

from torch._C._distributed_c10d import TCPStore

from gatepool import GatepoolError
from gatepool.network import route_to
from gatepool_launch.launchers.processes import start
from gatepool_launch.rays.cluster import node_resources, private_settings, ray_cluster, sparing_children

_ARRIVAL, _LONGEST_JOB = timedelta(minutes=15), timedelta(days=365)


def in_allocation() -> bool:
    return int(os.environ.get("WORLD_SIZE", 1)) > 1


def _meet() -> TCPStore:
    if "RAY_AUTH_TOKEN" not in os.environ:
        raise GatepoolError("tune runs as one process, or under `gatepool launch slurm`")
    place = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]), int(os.environ["WORLD_SIZE"])
    return TCPStore(*place, is_master=os.environ["RANK"] == "0", timeout=_ARRIVAL)


@contextmanager
def as_head() -> Iterator[str]:
    store = _meet()
    try:
        with ray_cluster(None, store.get("head as others see it").decode()) as address:
            store.set("address", address)
            deadline = time.monotonic() + _ARRIVAL.total_seconds()
            while len(node_resources()) < int(os.environ["WORLD_SIZE"]):
                if time.monotonic() > deadline:
                    raise GatepoolError(f"only {len(node_resources())} of the job's nodes have joined Ray")
                time.sleep(0.2)
            yield address
    finally:
        store.add("done", 1)


@sparing_children()
def serve_as_node() -> NoReturn:
    import joblib

    store, head = _meet(), os.environ["MASTER_ADDR"]
    store.set("head as others see it", socket.gethostbyname(head))
    options = {"address": store.get("address").decode(), "node-ip-address": route_to(head).address}
    options |= {"num-cpus": str(joblib.cpu_count()), "object-store-memory": str(2**28)}
    program = [sys.executable, "-m", "ray.scripts.scripts", "start", "--block"]
    program += [f"--{name}={value}" for name, value in options.items()]
    with start(program, env=os.environ | private_settings(joining=True), stdout=subprocess.DEVNULL) as node:
        try:
            store.wait(["done"], _LONGEST_JOB)
        finally:
            node.kill()  # Ray's other processes go with it. Asked nicely, it would drain for half a minute.
    raise SystemExit(0)
