from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache

from joblib.externals.loky import ProcessPoolExecutor

from gatepool.parallel import own_cores

_NVDEC_ENGINES = 7  # On an H100.


@cache
def clip_workers(nvdec: bool) -> Executor:
    """Processes for the CPU's decoders, whose Python between packets would hold the training thread's GIL."""
    workers: Executor = ThreadPoolExecutor(_NVDEC_ENGINES) if nvdec else ProcessPoolExecutor(own_cores())
    return workers
