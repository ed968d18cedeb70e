from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np
import torch

from gatepool.batch import Frames
from gatepool.data.index import Encoding, Integers
from gatepool.data.media.isolation import start_decoding
from gatepool.data.readers.base import Draws, Reader
from gatepool.data.readers.dali import HOP, MOST_ITEMS, WINDOW, Graph, log_mel_graph
from gatepool.data.readers.files import BatchFiles, Extent
from gatepool.schema import SAMPLE_RATE

_PCM_BYTES = 2


class SoundReader(Reader):
    """A drawn window in training, or else the whole sound: as log-mel frames, or for a pretrained encoder as a wave."""

    draws = 1
    frame_bytes = 16  # The spectrogram behind the log-mel frames is the largest part.

    @cached_property
    def _graph(self) -> Graph:
        return log_mel_graph(self.config.sound.mels, self.device)

    def read(self, files: BatchFiles, rows: Integers, draws: Draws | None) -> Frames:
        window, starts, lengths = self._windows(rows, draws)
        sounds = np.zeros((len(rows), max(window, WINDOW)), np.int16)
        decoding = {}
        for sample, offset, size in self.extents(rows, draws):
            if self.where.encodings[rows[sample]] == Encoding.PCM:
                files.read_into(sample, offset, sounds[sample, : lengths[sample]].data.cast("B"))
            else:
                clip = files.clip(sample, offset, size)
                decoding[sample] = start_decoding(partial(clip.sound, int(starts[sample]), int(lengths[sample])))
        for sample, decoded in decoding.items():
            with files.decoding(sample):
                sounds[sample, : lengths[sample]] = decoded()

        if self.modality.pretrained:
            return Frames(self.to_device(sounds) / 32768, self.to_device(lengths))
        chunks = (sounds[start : start + MOST_ITEMS] for start in range(0, len(rows), MOST_ITEMS))
        values = torch.cat([self._graph.run(sound=chunk) for chunk in chunks])
        frames = Frames(values, self.to_device(np.where(lengths, 1 + np.maximum(lengths - WINDOW, 0) // HOP, 0)))
        values.masked_fill_(~frames.mask[..., None], 0)
        return frames

    def extents(self, rows: Integers, draws: Draws | None) -> Iterator[Extent]:
        _, starts, lengths = self._windows(rows, draws)
        for sample, offset, size in super().extents(rows, draws):
            if self.where.encodings[rows[sample]] == Encoding.PCM:
                offset, size = offset + _PCM_BYTES * int(starts[sample]), _PCM_BYTES * int(lengths[sample])
            yield sample, offset, size

    def _windows(self, rows: Integers, draws: Draws | None) -> tuple[int, Integers, Integers]:
        """The batch's length, and each sample's start and length."""
        stored = self.where.lengths[rows].astype(np.int64)
        window = stored.max() if draws is None else min(self.longest, round(self.config.sound.seconds * SAMPLE_RATE))
        lengths = np.minimum(stored, window)
        starts = np.zeros_like(stored) if draws is None else (draws[:, 0] * (stored - lengths + 1)).astype(np.int64)
        return int(window), starts, lengths
