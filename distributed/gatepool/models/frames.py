"""A sample's frames to one vector, which is zero if it has none."""

import math

from torch import Tensor

from gatepool.batch import Frames


def mean(frames: Frames) -> Tensor:
    return frames.dense().sum(1) / frames.lengths.clamp(min=1)[:, None]


def greatest(frames: Frames) -> Tensor:
    found = frames.dense().masked_fill(~frames.mask[..., None], -math.inf).amax(1)
    return found.masked_fill(frames.lengths[:, None] == 0, 0)
