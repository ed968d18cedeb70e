"""Byte ranges of shards in an object store: joined where they lie close, fetched at once, and kept on local disk."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache

from gatepool.data.readers.files import Extent
from gatepool.storage import CONNECTIONS, Location, read_range

_GAP_BYTES = 8 * 2**10  # Enough to bridge the tar headers and the labels within a sample.
_REQUEST_BYTES = 16 * 2**20
_LEAST_CHARGE = 4 * 2**10  # Bounds the number of entries, and so their memory.


class RangeCache:
    """Fills up and then stays as it is: when each epoch is shuffled anew, no eviction would give more hits.

    The file has no name, so it ends with its process and cannot go stale.
    """

    def __init__(self, limit: int) -> None:
        self._descriptor, name = tempfile.mkstemp(prefix="gatepool-")
        os.unlink(name)  # noqa: PTH108
        weakref.finalize(self, os.close, self._descriptor)
        self._limit, self._end, self._lock = limit, 0, threading.Lock()
        self._places: dict[Extent, int] = {}

    def get(self, extent: Extent) -> bytes | None:
        place = self._places.get(extent)
        return None if place is None else os.pread(self._descriptor, extent[2], place)

    def offer(self, extent: Extent, data: memoryview) -> None:
        with self._lock:
            place, end = self._end, self._end + max(len(data), _LEAST_CHARGE)
            if end > self._limit:
                return
            self._end = end
        with suppress(OSError):  # A full disk only makes the cache smaller.
            if os.pwrite(self._descriptor, data, place) == len(data):
                self._places[extent] = place


class Fetcher:
    def __init__(self, shards: Sequence[Location], cache_bytes: int, sharers: int) -> None:
        """`sharers` processes divide the cache, which never takes more than a quarter of the free disk."""
        self._shards = shards
        self._cache = RangeCache(min(cache_bytes, shutil.disk_usage(tempfile.gettempdir()).free // 4) // sharers)

    def fetch(self, extents: Iterable[Extent]) -> dict[Extent, memoryview]:
        known = {extent: self._cache.get(extent) for extent in extents}
        found = {extent: memoryview(data) for extent, data in known.items() if data is not None}
        for fetched in _requests().map(self._request, coalesce(known.keys() - found.keys())):
            found |= fetched
        return found

    def _request(self, group: list[Extent]) -> dict[Extent, memoryview]:
        shard, start, _ = group[0]
        end = max(offset + size for _, offset, size in group)
        data = memoryview(read_range(self._shards[shard], start, end - start))
        parts = {extent: data[extent[1] - start :][: extent[2]] for extent in group}
        for extent, part in parts.items():
            self._cache.offer(extent, part)
        return parts


def coalesce(extents: Iterable[Extent]) -> list[list[Extent]]:
    """Groups that are each worth one request."""
    groups: list[list[Extent]] = []
    first, end = (-1, 0, 0), 0
    for extent in sorted(extents):
        shard, offset, size = extent
        if shard != first[0] or offset > end + _GAP_BYTES or offset + size > first[1] + _REQUEST_BYTES:
            groups.append([])
            first, end = extent, 0
        groups[-1].append(extent)
        end = max(end, offset + size)
    return groups


@cache
def _requests() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(CONNECTIONS, "gatepool-fetch")
