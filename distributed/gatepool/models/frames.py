"""Arithmetic on a batch of frames. A sample that has none pools to zeros."""

import math

from torch import Tensor

from gatepool.batch import Frames


def mean(frames: Frames) -> Tensor:
    return frames.dense().sum(1) / frames.lengths.clamp(min=1)[:, None]


def of_pictures(cells: Tensor, lengths: Tensor) -> Frames:
    """[batch, frames, cells, width] as one sequence a sample."""
    return Frames(cells.flatten(1, 2), lengths * cells.shape[2])


def greatest(frames: Frames) -> Tensor:
    found = frames.dense().masked_fill(~frames.mask[..., None], -math.inf).amax(1)
    return found.masked_fill(frames.lengths[:, None] == 0, 0)
