"""Worker processes that start fresh, and end with their parent."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import joblib
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor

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

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def in_parallel(
    work: Callable[[Job], Result], jobs: Sequence[Job], title: str, workers: int | None = None
) -> Iterator[Result]:
    """`work` on each shard's job, in order."""
    count = min(len(jobs), workers or joblib.cpu_count())
    pool = process_pool(count) if count > 1 else None
    try:
        results = pool.map(work, jobs) if pool else map(work, jobs)
        yield from progress_bar(title, len(jobs), iterable=results, unit="shard", disable=len(jobs) < 2)
    except BrokenProcessPool as error:
        raise GatepoolError(f"{title}: a worker crashed, or ran out of memory") from error
    finally:
        if pool:
            pool.shutdown(kill_workers=True)
