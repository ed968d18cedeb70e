from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

from joblib.externals.loky import ProcessPoolExecutor

from gatepool.errors import GatepoolError
from gatepool.parallel import own_cores

_NVDEC_ENGINES = 7  # On an H100.

T = TypeVar("T")


@cache
def clip_workers(nvdec: bool) -> Executor:
    """Processes for the CPU's decoders, whose Python between packets would hold the training thread's GIL."""
    workers: Executor = ThreadPoolExecutor(_NVDEC_ENGINES) if nvdec else ProcessPoolExecutor(own_cores())
    return workers


def decoded(job: Future[T], name: str) -> T:
    try:
        return job.result()
    except BrokenExecutor as error:
        clip_workers.cache_clear()
        raise GatepoolError(f"a decoder crashed or ran out of memory, on {name} or a clip read beside it") from error
