"""Reading alone, and reading with decoding."""

import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice

import numpy as np

from gatepool.data.dataset import Split
from gatepool.data.index import Integers
from gatepool.data.loader import Loader, reader_threads
from gatepool.data.media.jobs import StoredClip
from gatepool.data.readers.base import ShardFiles
from gatepool.parallel import gather_objects, rank, world_size

_SECONDS = 3.0
_MOST_BATCHES = 64


class _Recording(ShardFiles):
    """Notes the byte ranges that a batch takes, so that they can be read again with nothing else done."""

    def __init__(self, split: Split, rows: Integers) -> None:
        super().__init__(split, rows)
        self.ranges: list[tuple[int, int, int]] = []

    def read_into(self, sample: int, offset: int, buffer: memoryview) -> None:
        self.ranges.append((sample, offset, len(buffer)))
        super().read_into(sample, offset, buffer)

    def clip(self, sample: int, offset: int, size: int, short_side: float = math.inf) -> StoredClip:
        self.ranges.append((sample, offset, size))
        return super().clip(sample, offset, size, short_side)

    def read_again(self) -> None:
        buffer = np.empty(max((size for *_, size in self.ranges), default=0), np.uint8).data
        with ShardFiles(self._split, self._rows) as files:
            for sample, offset, size in self.ranges:
                files.read_into(sample, offset, buffer[:size])


def time_data(loader: Loader, size: int) -> dict[str, float]:
    """Samples a second over all ranks, each taking batches of `size`."""
    stream = (0, rank() * size, size, world_size() * size)
    # Within one epoch, so that a cold read meets nothing twice.
    count = max(1, min(_MOST_BATCHES, len(loader.split) // (size * world_size())))
    recordings, deadline = [], time.perf_counter() + _SECONDS
    for plan in islice(loader.plans(*stream), count):
        recordings.append(_Recording(loader.split, plan[0]))
        loader.read(plan, recordings[-1])
        if time.perf_counter() > deadline:
            break
    samples = size * len(recordings)

    def read_rate() -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(reader_threads()) as pool:
            list(pool.map(_Recording.read_again, recordings))
        return sum(gather_objects(samples / (time.perf_counter() - start)))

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
        "bytes_per_sample": sum(length for each in recordings for *_, length in each.ranges) / samples,
        "read_cold_per_s": cold,
        "read_warm_per_s": warm,
        "decode_per_s": sum(gather_objects(decoded)),
    }


def _evict(split: Split) -> None:
    """Drop the shards from this machine's page cache. A file server's own cache is out of reach."""
    gather_objects(None)
    for path in split.shards:
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    gather_objects(None)
