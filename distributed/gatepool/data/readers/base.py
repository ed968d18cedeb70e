import math
import os
from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from gatepool.batch import Frames
from gatepool.config import InputConfig
from gatepool.data.dataset import Split
from gatepool.data.index import Encoding, Integers
from gatepool.data.media.jobs import StoredClip
from gatepool.errors import GatepoolError
from gatepool.schema import Modality

Draws = NDArray[np.float64]


class ShardFiles:
    """The shards that one batch touches. Opened for that batch alone, since a split may have thousands."""

    def __init__(self, split: Split, rows: Integers) -> None:
        self._split, self._rows, self._shards = split, rows, split.index.shards[rows].tolist()
        self._open: dict[int, int] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for descriptor in self._open.values():
            os.close(descriptor)

    def read_into(self, sample: int, offset: int, buffer: memoryview) -> None:
        """Fill `buffer` from the shard of the batch's `sample`-th row. The copy runs without the GIL."""
        shard = self._shards[sample]
        if shard not in self._open:
            self._open[shard] = os.open(self._split.shards[shard], os.O_RDONLY)
        while (count := os.preadv(self._open[shard], [buffer], offset)) < len(buffer):
            if not count:
                raise GatepoolError(f"{self._split.shards[shard]} is cut short at byte {offset:,}")
            buffer, offset = buffer[count:], offset + count

    def read(self, sample: int, offset: int, size: int) -> NDArray[np.uint8]:
        data = np.empty(size, np.uint8)
        self.read_into(sample, offset, data.data)
        return data

    def clip(self, sample: int, offset: int, size: int, short_side: float = math.inf) -> StoredClip:
        """A media file, for another process to read and decode."""
        split, media = self._split, self._split.manifest.media
        smaller = media.model_copy(update={"short_side": min(short_side, media.short_side)})
        name = split.describe(self._rows[sample])
        return StoredClip(split.shards[self._shards[sample]], offset, size, name, smaller)


class Reader(ABC):
    def __init__(self, split: Split, name: str, modality: Modality, config: InputConfig, device: torch.device) -> None:
        self.split, self.name, self.modality = split, name, modality
        self.config, self.device = config, device
        self.where = split.index.locations(name)
        self.longest = max(1, int(self.where.lengths[split.rows].max(initial=0)))

    @property
    @abstractmethod
    def draws(self) -> int:
        """Random numbers that training needs for each sample."""

    @property
    @abstractmethod
    def frame_bytes(self) -> int:
        """About what one unit of a sample's length takes on the device."""

    @abstractmethod
    def read(self, files: ShardFiles, rows: Integers, draws: Draws | None) -> Frames:
        """With `draws`, a training batch, whose shape is always the same. Without, the whole of each sample."""

    def decoders(self) -> list[str]:
        """For the log."""
        if self.modality.kind == "features":
            return []
        dali = [f"DALI on the {'GPU' if self.device.type == 'cuda' else 'CPU'}"]
        if not (self.where.encodings == Encoding.CONTAINER).any():
            return dali
        return [*dali, "NVDEC" if self.nvdec_device is not None else "PyAV on the CPU"]

    @property
    def nvdec_device(self) -> int | None:
        return self.device.index if self.modality.kind == "pictures" and self.config.pictures.nvdec else None

    def to_device(self, array: NDArray[Any]) -> torch.Tensor:
        """This waits for the copy, on the reader's own stream, since `array` may be reused as soon as it returns."""
        return torch.from_numpy(array).to(self.device)


def spread(lengths: NDArray[Any], draws: Draws) -> Integers:
    """A frame from each of `draws.shape[1]` equal parts of each sample, in order."""
    parts = draws.shape[1]
    picks: Integers = ((np.arange(parts) + draws) * (lengths[:, None] / parts)).astype(np.int64)
    return picks.clip(max=np.maximum(lengths[:, None] - 1, 0), out=picks)
