"""Several ranks on this machine. They meet at a file and talk over loopback alone."""

import ctypes
import os
import signal
import subprocess
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib

from gatepool.environment import STORE_VARIABLE

_GRACE_SECONDS = 0.5  # For the rank with the first error to print it.
_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)


def _end_with_parent() -> None:
    """However the launcher ends, no rank is left holding a GPU or the run's lock."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def gpu_count() -> int:
    """1 on a machine with none."""
    import torch

    return max(1, torch.cuda.device_count())


def launch_local(program: list[str], count: int) -> int:
    """Run `program` as `count` ranks. The first that fails ends the rest, and gives the exit status."""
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
                ranks.append(subprocess.Popen(program, env=environment, preexec_fn=_end_with_parent))
            while None in (statuses := [process.poll() for process in ranks]) and not any(statuses):
                time.sleep(0.05)
            time.sleep(any(statuses) * _GRACE_SECONDS)
            return next(filter(None, statuses), 0)
        finally:
            for process in ranks:
                process.kill()
                process.wait()
