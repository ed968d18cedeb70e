from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gatepool.batch import Frames
from gatepool.config import InputConfig
from gatepool.data.dataset import Split
from gatepool.data.index import Encoding, Integers
from gatepool.data.readers.files import BatchFiles, Extent
from gatepool.schema import Modality

Draws = NDArray[np.float64]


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
    def read(self, files: BatchFiles, rows: Integers, draws: Draws | None) -> Frames:
        """With `draws`, a training batch, whose shape is always the same. Without, the whole of each sample."""

    def extents(self, rows: Integers, draws: Draws | None) -> Iterator[Extent]:
        """The byte ranges that `read` will ask for, so that an object store can be sent every request at once."""
        for sample in np.flatnonzero(self.where.lengths[rows]).tolist():
            yield sample, *self.where.extent(rows[sample])

    def decoders(self) -> list[str]:
        """For the log."""
        if self.modality.kind in ("features", "text"):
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
