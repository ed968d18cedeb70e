"""Decoding in other processes, so that a crash costs only the file that caused it."""

from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import TypeVar

from gatepool.errors import DamagedError
from gatepool.parallel import own_cores
from gatepool.workers import process_pool

_NVDEC_ENGINES = 7  # On an H100.

T = TypeVar("T")


@cache
def _workers(nvdec: bool, directory: Path) -> Executor:
    """Processes for the CPU's decoders, whose Python between packets would hold the training thread's GIL.

    They stay in the directory that they start in, so after a `chdir` they would open other files.
    """
    workers: Executor = ThreadPoolExecutor(_NVDEC_ENGINES) if nvdec else process_pool(own_cores())
    return workers


def start_decoding(work: Callable[[], T], *, nvdec: bool = False, name: str = "it") -> Callable[[], T]:
    """Call the result to wait for `work`."""
    try:
        job = _workers(nvdec, Path.cwd()).submit(work)
    except BrokenExecutor:
        _workers.cache_clear()
        return start_decoding(work, nvdec=nvdec, name=name)

    def result() -> T:
        try:
            return job.result()
        except BrokenExecutor:
            return _alone(work, name)

    return result


def _alone(work: Callable[[], T], name: str) -> T:
    """One crash fails every job in the pool, so each is tried again where it can take no other down."""
    with process_pool(1) as worker:
        try:
            result: T = worker.submit(work).result()
        except BrokenExecutor:
            raise DamagedError(f"{name} crashes the decoder, or runs it out of memory") from None
    return result
