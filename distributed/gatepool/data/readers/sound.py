from functools import cached_property

import numpy as np
import torch

from gatepool.batch import Frames
from gatepool.data.index import Encoding, Integers
from gatepool.data.readers.base import Draws, Reader, ShardFiles
from gatepool.data.readers.dali import HOP, MOST_ITEMS, WINDOW, Graph, log_mel_graph
from gatepool.data.readers.workers import clip_workers, decoded
from gatepool.schema import SAMPLE_RATE


class SoundReader(Reader):
    """Log-mel frames of a drawn window in training, and of the whole sound otherwise."""

    draws = 1
    frame_bytes = 16  # The spectrogram behind the log-mel frames is the largest part.

    @cached_property
    def _graph(self) -> Graph:
        return log_mel_graph(self.config.sound.mels, self.device)

    def read(self, files: ShardFiles, rows: Integers, draws: Draws | None) -> Frames:
        stored = self.where.lengths[rows].astype(np.int64)
        window = stored.max() if draws is None else min(self.longest, round(self.config.sound.seconds * SAMPLE_RATE))
        lengths = np.minimum(stored, window)
        starts = np.zeros_like(stored) if draws is None else (draws[:, 0] * (stored - lengths + 1)).astype(np.int64)

        sounds = np.zeros((len(rows), max(window, WINDOW)), np.int16)
        decoding = []
        for sample in np.flatnonzero(lengths).tolist():
            start, part = int(starts[sample]), sounds[sample, : lengths[sample]]
            offset, size = self.where.extent(rows[sample])
            if self.where.encodings[rows[sample]] == Encoding.PCM:
                files.read_into(sample, offset + start * part.itemsize, part.data.cast("B"))
            else:
                clip = files.clip(sample, offset, size)
                decoding.append((part, clip_workers(False).submit(clip.sound, start, len(part)), clip.name))
        for part, job, name in decoding:
            part[:] = decoded(job, name)

        chunks = (sounds[start : start + MOST_ITEMS] for start in range(0, len(rows), MOST_ITEMS))
        values = torch.cat([self._graph.run(sound=chunk) for chunk in chunks])
        frames = Frames(values, self.to_device(np.where(lengths, 1 + np.maximum(lengths - WINDOW, 0) // HOP, 0)))
        values.masked_fill_(~frames.mask[..., None], 0)
        return frames
