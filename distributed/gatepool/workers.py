"""Worker processes that end with their parent."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from queue import Empty
from typing import Any, TypeVar

import joblib
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

from gatepool.errors import GatepoolError
from gatepool.progress import progress_bar
from gatepool.signals import STOP_SIGNALS

_IDLE_SECONDS = 120
may_fork = False
"""Only a program that knows all that its process holds may set this."""

Job = TypeVar("Job")
Result = TypeVar("Result")


def process_pool(count: int, *, fork: bool = False) -> Any:
    one_thread = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    context = multiprocessing.get_context("fork") if fork else None
    return ProcessPoolExecutor(
        count, context=context, timeout=_IDLE_SECONDS, initializer=_follow, initargs=[os.getpid()], env=one_thread
    )


def _follow(parent: int) -> None:
    """The kernel's own signal for this would come when the parent's thread ends, and reader threads come and go."""

    for number in STOP_SIGNALS:  # Launchers signal every process, and the parent needs these while it saves.
        signal.signal(number, signal.SIG_IGN)

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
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
    fork = may_fork and threading.active_count() == 1 and "torch" not in sys.modules
    results = _in_processes(work, jobs, count, after_crash, fork) if count > 1 else map(work, jobs)
    yield from progress_bar(title, len(jobs), iterable=results, unit="shard", disable=len(jobs) < 2)


def _in_processes(
    work: Callable[[Job], Result],
    jobs: Sequence[Job],
    count: int,
    after_crash: Callable[[Job], Result] | None,
    fork: bool,
) -> Iterator[Result]:
    left = deque(jobs)
    while left:
        pool, fork = process_pool(count, fork=fork), False  # After a crash, there are threads.
        try:
            futures = deque(pool.submit(work, job) for job in left)
            while futures:
                result = futures.popleft().result()
                left.popleft()
                yield result
        except BrokenProcessPool as error:
            if after_crash is None:
                raise GatepoolError("a worker crashed, or ran out of memory") from error
            yield after_crash(left.popleft())
        finally:
            _kill(pool)


def _kill(pool: Any) -> None:
    """Loky's own thread crashes here on a job that still waits its turn, or that was cancelled, as `map` would do."""
    with suppress(Empty):
        while True:
            pool._work_ids.get_nowait()
    pool.shutdown(kill_workers=True)
