import math
from collections.abc import Iterator
from functools import cached_property
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gatepool.batch import Frames
from gatepool.data.index import Encoding, Integers
from gatepool.data.readers.base import Draws, Reader, ShardFiles, spread
from gatepool.data.readers.dali import MOST_ITEMS, Graph, picture_graph
from gatepool.data.readers.workers import clip_workers, decoded
from gatepool.errors import GatepoolError

_WHOLE_CENTRE = (1, 0.5, 0.5, 0)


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
        return 3 * self.config.pictures.size**2

    @cached_property
    def _graphs(self) -> dict[bool, Graph]:
        return {encoded: picture_graph(self.config.pictures.size, encoded, self.device) for encoded in (True, False)}

    def read(self, files: ShardFiles, rows: Integers, draws: Draws | None) -> Frames:
        config, stored = self.config.pictures, self.where.lengths[rows].astype(np.int64)
        views = np.tile(np.array(_WHOLE_CENTRE, np.float32), (len(rows), 1))
        frames = max(1, int(stored.max())) if draws is None else min(self.longest, config.frames)
        picks = np.tile(np.arange(frames), (len(rows), 1))
        if draws is not None:
            views[:, 0] += draws[:, 0] * (config.zoom - 1)
            views[:, 1:3] = draws[:, 1:3]
            views[:, 3] = config.flip & (draws[:, 3] < 0.5)
            picks = np.where(stored[:, None] > frames, spread(stored, draws[:, -frames:]), picks)
        lengths = np.minimum(stored, frames)

        shape = (len(rows), frames, config.size, config.size, 3)
        values = torch.zeros(shape, dtype=torch.uint8, device=self.device)
        fetched = self._fetch(files, rows, [own[:length] for own, length in zip(picks.tolist(), lengths, strict=True)])
        for encoded, alike in groupby(fetched, key=lambda frame: frame.data.ndim == 1):
            while chunk := list(islice(alike, MOST_ITEMS)):
                samples, places, _ = zip(*chunk, strict=True)
                values[list(samples), list(places)] = self._decode(self._graphs[encoded], chunk, views, rows)
        return Frames(values, self.to_device(lengths))

    def _fetch(self, files: ShardFiles, rows: Integers, picks: list[list[int]]) -> Iterator[_Frame]:
        config, videos = self.config.pictures, {}
        gpu = self.nvdec_device
        for sample, (row, numbers) in enumerate(zip(rows.tolist(), picks, strict=True)):
            if self.where.encodings[row] == Encoding.CONTAINER:
                clip = files.clip(sample, *self.where.extent(row), math.ceil(config.size * config.zoom))
                videos[sample] = clip_workers(gpu is not None).submit(clip.frames, numbers, gpu)
            else:
                for place, number in enumerate(numbers):
                    yield _Frame(sample, place, files.read(sample, *self.where.extent(row, number)))
        for sample in list(videos):
            pictures = decoded(videos.pop(sample), self.split.describe(rows[sample]))
            yield from (_Frame(sample, *frame) for frame in enumerate(pictures))

    def _decode(self, graph: Graph, frames: list[_Frame], views: NDArray[np.float32], rows: Integers) -> torch.Tensor:
        try:
            return graph.run(pictures=[frame.data for frame in frames], view=views[[frame.sample for frame in frames]])
        except (RuntimeError, ValueError) as error:
            if len(frames) == 1:
                if "decod" not in str(error).lower():
                    raise
                raise GatepoolError(f"{self.split.describe(rows[frames[0].sample])}: damaged picture") from error
            # DALI does not say which picture it was.
            half = len(frames) // 2
            return torch.cat([self._decode(graph, part, views, rows) for part in (frames[:half], frames[half:])])
