"""Attaches to a Ray cluster, or starts one that contacts nothing beyond its own nodes."""

import logging
import os
import secrets
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import joblib

from gatepool import GatepoolError
from gatepool.signals import handling

_CONNECT_SECONDS = 10


@contextmanager
def ray_cluster(address: str | None, own_address: str | None = None, *, worker_logs: bool = False) -> Iterator[str]:
    """Without `address`, start Ray here: on loopback alone, or at `own_address` for other nodes to join.

    Yields where the cluster can be reached. Ray reads its settings as it is imported, so import it in here.
    """
    if address:
        _check_reachable(address)
    else:
        os.environ.update(private_settings(joining=False))
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    if ray.is_initialized():
        yield ray.get_runtime_context().gcs_address
        return
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": worker_logs}
    if not address:
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # In case the user's program has imported Ray.
        # Even with the dashboard and usage reports off, its process would ask cloud metadata servers where it runs.
        ray._private.node.Node.start_api_server = lambda *_, **__: None  # type: ignore[method-assign]
        options |= {"num_cpus": joblib.cpu_count(), "include_dashboard": False, "object_store_memory": 2**28}
        options |= {"_node_ip_address": own_address} if own_address else {}
    with handling([signal.SIGTERM], signal.getsignal(signal.SIGTERM) or signal.SIG_DFL):  # Ray would leave its own.
        try:
            with sparing_children():
                ray.init(address or "local", **options)
        except ConnectionError as error:
            raise GatepoolError(f"cannot join the Ray cluster at {address}: {error}") from error
        try:
            yield ray.get_runtime_context().gcs_address
        finally:
            ray.shutdown()


@contextmanager
def sparing_children() -> Iterator[None]:
    """Slurm warns every process of a job. Those started in here ignore that, and so outlast an orderly end."""
    with handling([signal.SIGUSR1], signal.SIG_IGN):
        yield


def private_settings(*, joining: bool) -> dict[str, str]:
    """Other users of the machine cannot run code in a cluster that has a token."""
    return {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
        # Despite its name, this keeps a Linux node that is given no address on loopback, and from probing a public one.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": str(int(joining)),
    }


def _check_reachable(address: str) -> None:
    """Ray itself would try for many minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdecimal():
        raise GatepoolError(f"--address {address}: write HOST:PORT of the head, or 'auto', on a node of the cluster")
    try:
        socket.create_connection((host, int(port)), _CONNECT_SECONDS).close()
    except (OSError, OverflowError) as error:
        raise GatepoolError(f"no Ray cluster answers at {address}: {error}") from None


def node_resources() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def surroundings() -> tuple[str, list[str]]:
    """This process's folder and import path, for `enter` in a worker."""
    return str(Path.cwd()), [str(Path(entry).absolute()) for entry in sys.path]


def enter(folder: str, path: list[str]) -> None:
    """Where the nodes share them, relative paths and users' modules then mean what they do to the driver."""
    if Path(folder).is_dir():
        os.chdir(folder)
    sys.path += [entry for entry in path if entry not in sys.path]
