"""The bytes of one batch, from a mounted file system or as fetched from an object store."""

import math
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from gatepool.data.dataset import Split
from gatepool.data.index import Integers
from gatepool.data.media.jobs import StoredClip
from gatepool.errors import DamagedError
from gatepool.storage import read_range

Extent = tuple[int, int, int]
"""A sample's place in its batch, or a shard's number, then an offset and a size."""


class BatchFiles(ABC):
    """Readers ask by a sample's place in the batch, and note here each sample that they find corrupt."""

    def __init__(self, split: Split, rows: Integers) -> None:
        self._split, self._rows, self._shards = split, rows, split.index.shards[rows].tolist()
        self.faults: dict[int, str] = split.index.faults(rows)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:  # noqa: B027
        pass

    @abstractmethod
    def read_into(self, sample: int, offset: int, buffer: memoryview) -> None: ...

    @abstractmethod
    def _portable(self, sample: int, offset: int, size: int) -> Callable[[], bytes]:
        """A way for another process to get these bytes."""

    def read(self, sample: int, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        self.read_into(sample, offset, data.data)
        return data

    def clip(self, sample: int, offset: int, size: int, short_side: float = math.inf) -> StoredClip:
        """A media file, for another process to decode."""
        media = self._split.manifest.media
        smaller = media.model_copy(update={"short_side": min(short_side, media.short_side)})
        return StoredClip(self._portable(sample, offset, size), smaller)

    def condemn(self, sample: int, reason: object) -> None:
        self.faults.setdefault(sample, f"{self._split.describe(self._rows[sample])}: {reason}")

    @contextmanager
    def decoding(self, sample: int) -> Iterator[None]:
        try:
            yield
        except (DamagedError, ValueError, EOFError) as error:
            self.condemn(sample, error)


class LocalFiles(BatchFiles):
    """Shards are opened for one batch alone, since a split may have thousands."""

    def __init__(self, split: Split, rows: Integers) -> None:
        super().__init__(split, rows)
        self._open: dict[int, int] = {}

    def __exit__(self, *_: object) -> None:
        for descriptor in self._open.values():
            os.close(descriptor)

    def read_into(self, sample: int, offset: int, buffer: memoryview) -> None:
        """The copy runs without the GIL."""
        shard = self._shards[sample]
        if shard not in self._open:
            self._open[shard] = os.open(str(self._split.shards[shard]), os.O_RDONLY)
        while (count := os.preadv(self._open[shard], [buffer], offset)) < len(buffer):
            if not count:
                self.condemn(sample, f"the shard is cut short at byte {offset:,}")
                return
            buffer, offset = buffer[count:], offset + count

    def _portable(self, sample: int, offset: int, size: int) -> Callable[[], bytes]:
        return partial(read_range, self._split.shards[self._shards[sample]], offset, size)


class FetchedFiles(BatchFiles):
    """Holds all that the readers said they would ask for."""

    def __init__(self, split: Split, rows: Integers, fetched: dict[Extent, memoryview]) -> None:
        super().__init__(split, rows)
        self._fetched = fetched

    def read_into(self, sample: int, offset: int, buffer: memoryview) -> None:
        buffer[:] = self._fetched[self._shards[sample], offset, len(buffer)]

    def _portable(self, sample: int, offset: int, size: int) -> Callable[[], bytes]:
        return partial(bytes, self._fetched[self._shards[sample], offset, size].tobytes())
