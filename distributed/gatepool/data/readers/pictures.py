import math
import re
from collections.abc import Iterator
from functools import cached_property, partial
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gatepool.batch import Frames
from gatepool.data.index import Encoding, Integers
from gatepool.data.media.isolation import start_decoding
from gatepool.data.readers.base import Draws, Reader, spread
from gatepool.data.readers.dali import MOST_ITEMS, Graph, picture_graph
from gatepool.data.readers.files import BatchFiles, Extent

_WHOLE_CENTRE = (1, 0.5, 0.5, 0)
_USUAL_SIZE = 64
_MOST_BYTES = 2**30
"""Of one sample's pixels. A longer video gives as many frames as fit, evenly spread."""


class _Frame(NamedTuple):
    sample: int
    place: int
    data: NDArray[np.uint8]
    """An image file, or pixels where the shard holds a video."""


class PictureReader(Reader):
    """Fetches only the frames drawn. All frames of a sample share one crop and flip."""

    @property
    def draws(self) -> int:
        return len(_WHOLE_CENTRE) + self.config.pictures.frames

    @property
    def frame_bytes(self) -> int:
        return 3 * self._size**2

    @property
    def _size(self) -> int:
        return self.modality.size or self.config.pictures.size or _USUAL_SIZE

    @cached_property
    def _graphs(self) -> dict[bool, Graph]:
        return {encoded: picture_graph(self._size, encoded, self.device) for encoded in (True, False)}

    def read(self, files: BatchFiles, rows: Integers, draws: Draws | None) -> Frames:
        config, (frames, picks) = self.config.pictures, self._picks(rows, draws)
        views = np.tile(np.array(_WHOLE_CENTRE, np.float32), (len(rows), 1))
        if draws is not None:
            views[:, 0] += draws[:, 0] * (config.zoom - 1)
            views[:, 1:3] = draws[:, 1:3]
            views[:, 3] = config.flip & (draws[:, 3] < 0.5)

        values = torch.zeros((len(rows), frames, self._size, self._size, 3), dtype=torch.uint8, device=self.device)
        for _, alike in groupby(self._fetch(files, rows, picks), key=lambda frame: frame.data.ndim):
            while chunk := list(islice(alike, MOST_ITEMS)):
                self._decode(chunk, views, files, values)
        return Frames(values, self.to_device(np.array(list(map(len, picks)), np.int64)))

    def extents(self, rows: Integers, draws: Draws | None) -> Iterator[Extent]:
        for sample, numbers in enumerate(self._picks(rows, draws)[1]):
            is_video = self.where.encodings[rows[sample]] == Encoding.CONTAINER
            for number in [0] if is_video else numbers:
                yield sample, *self.where.extent(rows[sample], number)

    def _picks(self, rows: Integers, draws: Draws | None) -> tuple[int, list[list[int]]]:
        """The batch's length, and each sample's frame numbers."""
        stored = self.where.lengths[rows].astype(np.int64)
        if draws is None:
            frames = int(np.clip(stored.max(), 1, _MOST_BYTES // self.frame_bytes))
            draws = np.full((len(rows), frames), 0.5)
        else:
            frames = min(self.longest, self.config.pictures.frames)
        picks = np.where(stored[:, None] > frames, spread(stored, draws[:, -frames:]), np.arange(frames))
        return frames, [own[:length] for own, length in zip(picks.tolist(), stored, strict=True)]

    def _fetch(self, files: BatchFiles, rows: Integers, picks: list[list[int]]) -> Iterator[_Frame]:
        config, videos = self.config.pictures, {}
        gpu = self.nvdec_device
        for sample, (row, numbers) in enumerate(zip(rows.tolist(), picks, strict=True)):
            if self.where.encodings[row] == Encoding.CONTAINER:
                clip = files.clip(sample, *self.where.extent(row), math.ceil(self._size * config.zoom))
                videos[sample] = start_decoding(partial(clip.frames, numbers, gpu), nvdec=gpu is not None)
            else:
                for place, number in enumerate(numbers):
                    yield _Frame(sample, place, files.read(sample, *self.where.extent(row, number)))
        for sample in list(videos):
            with files.decoding(sample):
                yield from (_Frame(sample, *frame) for frame in enumerate(videos.pop(sample)()))

    def _decode(self, frames: list[_Frame], views: NDArray[np.float32], files: BatchFiles, into: torch.Tensor) -> None:
        samples, places, pictures = map(list, zip(*frames, strict=True))
        try:
            into[samples, places] = self._graphs[pictures[0].ndim == 1].run(pictures=pictures, view=views[samples])
        except (RuntimeError, ValueError) as error:
            if len(set(samples)) > 1:  # DALI does not say which picture it was.
                middle = sorted(set(samples))[len(set(samples)) // 2]
                for early in (True, False):
                    self._decode([frame for frame in frames if (frame.sample < middle) == early], views, files, into)
            elif "decod" in str(error).lower() and not re.search("memory|alloc", str(error), re.IGNORECASE):
                files.condemn(samples[0], "damaged picture")
            else:
                raise
