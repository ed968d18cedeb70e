"""Several ranks on this machine. They meet at a file and talk over loopback alone."""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib

from gatepool.environment import STORE_VARIABLE


def launch_local(command: list[str], count: int | None) -> int:
    """Run a gatepool command as `count` ranks. The first that fails ends the rest, and gives the exit status."""
    if count is None:
        import torch

        count = max(1, torch.cuda.device_count())
    ranks: list[subprocess.Popen[bytes]] = []
    with TemporaryDirectory(prefix="gatepool-") as folder:
        shared = {
            "OMP_NUM_THREADS": str(max(1, joblib.cpu_count() // count)),
            **os.environ,
            STORE_VARIABLE: str(Path(folder, "store")),
            "WORLD_SIZE": str(count),
            "LOCAL_WORLD_SIZE": str(count),
        }
        try:
            for rank in map(str, range(count)):
                environment = shared | {"RANK": rank, "LOCAL_RANK": rank}
                ranks.append(subprocess.Popen([sys.executable, "-m", "gatepool_launch", *command], env=environment))
            while None in (statuses := [process.poll() for process in ranks]) and not any(statuses):
                time.sleep(0.05)
            return next(filter(None, statuses), 0)
        finally:
            for process in ranks:
                process.kill()
                process.wait()
