"""Several ranks on this machine. They meet at a file and talk over loopback alone."""

import os
import signal
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

from gatepool.network import STORE_VARIABLE
from gatepool_launch.launchers.processes import Process, first_failure, forwarding_signals, start


def gpu_count() -> int:
    """1 on a machine with none."""
    import torch

    return max(1, torch.cuda.device_count())


def thread_limit(procs: int) -> dict[str, str]:
    import joblib  # With numpy, which `--help` should not wait for.

    return {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS") or str(max(1, joblib.cpu_count() // procs))}


def launch_local(program: list[str], count: int, environment: Mapping[str, str] = {}) -> int:
    """Run `program` as `count` ranks. The first that fails ends the rest, and gives the exit status."""
    ranks: list[Process] = []

    def forward(number: signal.Signals) -> None:
        for process in ranks:
            process.send_signal(number)

    with TemporaryDirectory(prefix="gatepool-") as folder:
        shared = {
            **os.environ,
            **thread_limit(count),
            **environment,
            STORE_VARIABLE: str(Path(folder, "store")),
            "WORLD_SIZE": str(count),
            "LOCAL_WORLD_SIZE": str(count),
        }
        try:
            for rank in map(str, range(count)):
                ranks.append(start(program, env=shared | {"RANK": rank, "LOCAL_RANK": rank}))
            with forwarding_signals(forward):
                return first_failure({f"rank {rank}": process.poll for rank, process in enumerate(ranks)})
        finally:
            for process in ranks:
                process.kill()
                process.wait()
