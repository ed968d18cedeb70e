import io
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gatepool.batch import Frames
from gatepool.data.index import Encoding, Integers
from gatepool.data.readers.base import Draws, Reader, spread
from gatepool.data.readers.buffers import BufferRing
from gatepool.data.readers.files import BatchFiles


class FeatureReader(Reader):
    """Copies stored arrays straight into the batch. Bytes stay bytes, and the device gathers drawn frames."""

    @property
    def draws(self) -> int:
        return self.config.features.frames

    @property
    def frame_bytes(self) -> int:
        return 4 * (self.modality.width or 0)

    @cached_property
    def _ring(self) -> BufferRing:
        return BufferRing(pinned=self.device.type == "cuda")

    def read(self, files: BatchFiles, rows: Integers, draws: Draws | None) -> Frames:
        stored = self.where.lengths[rows].astype(np.int64)
        resample = draws is not None and self.config.features.resample and self.longest > 1
        frames = max(1, int(stored.max())) if draws is None else min(self.longest, self.draws)
        dtype = np.dtype(self.modality.dtype)
        values = self._ring.take((len(rows), frames, self.modality.width or 0), dtype)

        direct = (self.where.encodings[rows] == Encoding[dtype.name.upper()]) & (stored <= frames) & (stored > 0)
        self._copy(files, rows, np.flatnonzero(direct), values)
        picks = None
        if draws is not None and (resample or stored.max() > frames):
            picks = np.sort(draws * stored[:, None]).astype(np.int64) if resample else spread(stored, draws)
        for sample in np.flatnonzero(~direct & (stored > 0)).tolist():
            with files.decoding(sample):
                array = self._parse(files, sample, rows[sample])
                if picks is not None and len(array) > frames:
                    array, picks[sample] = array[picks[sample]], np.arange(frames)
                values[sample, : len(array)] = array
        for sample in np.flatnonzero(stored < frames).tolist():
            values[sample, stored[sample] :] = 0

        on_device = self.to_device(values)
        if on_device.is_floating_point():
            # A sum is NaN or infinite if any term is, and takes no second buffer.
            for sample in (~on_device.sum((1, 2), dtype=torch.float32).isfinite()).nonzero().flatten().tolist():
                files.condemn(sample, f"{self.name} holds NaN or infinity")
        if resample and picks is not None:
            return Frames(on_device, *map(self.to_device, (np.where(stored, self.draws, 0), picks)))
        return Frames(on_device, self.to_device(np.minimum(stored, frames)))

    def _copy(self, files: BatchFiles, rows: Integers, samples: Integers, values: NDArray[Any]) -> None:
        first = self.where.first[rows[samples]]
        memory, stride = values.data.cast("B"), values[0].nbytes
        ranges = zip(
            samples.tolist(), self.where.offsets[first].tolist(), self.where.sizes[first].tolist(), strict=True
        )
        for sample, offset, size in ranges:
            files.read_into(sample, offset, memory[sample * stride : sample * stride + size])

    def _parse(self, files: BatchFiles, sample: int, row: int) -> NDArray[Any]:
        data, encoding = files.read(sample, *self.where.extent(row)), Encoding(self.where.encodings[row])
        array = np.load(io.BytesIO(data.data)) if encoding == Encoding.NPY else data.view(encoding.name.lower())
        return np.reshape(array, (self.where.lengths[row], -1))
