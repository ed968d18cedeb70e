"""Reading alone, and reading with decoding."""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import numpy as np

from gatepool.data.dataset import Split
from gatepool.data.loader import Loader, Plan, reader_threads
from gatepool.data.readers.files import Extent
from gatepool.parallel import gather_objects, rank, world_size

_SECONDS = 3.0
_MOST_BATCHES = 64


def time_data(loader: Loader, size: int) -> dict[str, float]:
    """Samples a second over all ranks, each taking batches of `size`."""
    stream = (0, rank() * size, size, world_size() * size)
    # Within one epoch, so that a cold read meets nothing twice.
    count = max(1, min(_MOST_BATCHES, len(loader.split) // (size * world_size())))
    plans = list(islice(loader.plans(*stream), count))
    extents = [loader.extents(plan) for plan in plans]

    def read_only(plan: Plan, ranges: list[Extent]) -> None:
        buffer = np.empty(max((length for *_, length in ranges), default=0), np.uint8).data
        with loader.files(plan) as files:
            for sample, offset, length in ranges:
                files.read_into(sample, offset, buffer[:length])

    def read_rate() -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(reader_threads()) as pool:
            list(pool.map(read_only, plans, extents))
        return sum(gather_objects(size * count / (time.perf_counter() - start)))

    _evict(loader.split)
    cold, warm = read_rate(), read_rate()
    with closing(loader.shuffled(*stream)) as batches:
        for _ in range(reader_threads() + 2):  # Past those that were read ahead at the start.
            next(batches)
        start, taken = time.perf_counter(), 0
        while time.perf_counter() - start < _SECONDS or taken < 2 * reader_threads() * size:
            taken += len(next(batches).labels)
        decoded = taken / (time.perf_counter() - start)
    return {
        "bytes_per_sample": sum(length for ranges in extents for *_, length in ranges) / (size * count),
        "read_cold_per_s": cold,
        "read_warm_per_s": warm,
        "decode_per_s": sum(gather_objects(decoded)),
    }


def _evict(split: Split) -> None:
    """Drop the shards from this machine's page cache. A file server's own cache is out of reach."""
    gather_objects(None)
    for path in split.shards if split.is_local else ():
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    gather_objects(None)
