"""Worker processes that start fresh, and end with their parent."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import joblib
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from gatepool.environment import STOP_SIGNALS
from gatepool.errors import GatepoolError
from gatepool.progress import progress_bar

_IDLE_SECONDS = 120

Job = TypeVar("Job")
Result = TypeVar("Result")


def process_pool(count: int) -> Any:
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    return ProcessPoolExecutor(
        count, timeout=_IDLE_SECONDS, initializer=_follow, initargs=[os.getpid()], env=one_thread
    )


def _follow(parent: int) -> None:
    """The kernel's own signal for this would come when the parent's thread ends, and reader threads come and go."""

    for number in STOP_SIGNALS:  # Launchers signal every process, and the parent needs these while it saves.
        signal.signal(number, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def in_parallel(
    work: Callable[[Job], Result],
    jobs: Sequence[Job],
    title: str,
    workers: int | None = None,
    *,
    after_crash: Callable[[Job], Result] | None = None,
) -> Iterator[Result]:
    """`work` on each shard's job, in order. When a worker dies, `after_crash` does the first unfinished job here."""
    count = min(len(jobs), workers or joblib.cpu_count())
    results = _in_processes(work, jobs, count, after_crash) if count > 1 else map(work, jobs)
    yield from progress_bar(title, len(jobs), iterable=results, unit="shard", disable=len(jobs) < 2)


def _in_processes(
    work: Callable[[Job], Result], jobs: Sequence[Job], count: int, after_crash: Callable[[Job], Result] | None
) -> Iterator[Result]:
    left = deque(jobs)
    while left:
        pool = process_pool(count)
        try:
            for result in pool.map(work, list(left)):
                left.popleft()
                yield result
        except BrokenProcessPool as error:
            if after_crash is None:
                raise GatepoolError("a worker crashed, or ran out of memory") from error
            yield after_crash(left.popleft())
        finally:
            pool.shutdown(kill_workers=True)
