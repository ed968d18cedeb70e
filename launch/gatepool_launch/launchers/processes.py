"""Child processes that get their launcher's signals, and never outlive it."""

import ctypes
import logging
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from gatepool.signals import STOP_SIGNALS, handling

log = logging.getLogger("gatepool.launch")

_GRACE_SECONDS = 10
"""After one process fails, for the others to say why and to finish a checkpoint."""
_PR_SET_PDEATHSIG = 1
_LIBC = ctypes.CDLL(None)

Process = subprocess.Popen[bytes]


def end_with_parent() -> None:
    """However the parent ends, this process is not left holding a GPU or a run's lock."""
    _LIBC.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def start(program: list[str], **options: Any) -> Process:
    return subprocess.Popen(program, preexec_fn=end_with_parent, **options)


def forwarding_signals(forward: Callable[[signal.Signals], None]) -> AbstractContextManager[None]:
    return handling(STOP_SIGNALS, lambda number, _: forward(signal.Signals(number)))


def first_failure(polls: Mapping[str, Callable[[], int | None]]) -> int:
    """Wait until all have ended, or one has failed and the rest have had their grace. Returns its exit status."""
    failure, deadline = 0, float("inf")
    while True:
        statuses = {name: poll() for name, poll in polls.items()}
        failed = [(status, name) for name, status in statuses.items() if status]
        if failed and not failure:
            (failure, name), deadline = min(failed), time.monotonic() + _GRACE_SECONDS
            if failure < 0:
                log.error("%s was ended by %s", name, signal.Signals(-failure).name)
        if None not in statuses.values() or time.monotonic() > deadline:
            return shell_status(failure)
        time.sleep(0.05)


def shell_status(status: int) -> int:
    return status if status >= 0 else 128 - status
