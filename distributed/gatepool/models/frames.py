"""Arithmetic on a batch of frames. A sample that has none pools to zeros."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gatepool.batch import Frames
from gatepool_kernels.netvlad.reference import NORM_FLOOR


def unit(x: Tensor) -> Tensor:
    return F.normalize(x, dim=-1, eps=NORM_FLOOR)


def last(frames: Frames) -> Tensor:
    return frames.dense().take_along_dim((frames.lengths - 1).clamp(min=0)[:, None, None], 1)[:, 0]


def rows_of(frames: Frames, rows: Tensor | slice) -> Frames:
    return Frames(frames.values[rows], frames.lengths[rows])


def trimmed(frames: Frames, extent: int | None = None) -> Frames:
    """Cut or padded to `extent`. By default that is the longest's length, for which the host waits."""
    extent = max(1, int(frames.lengths.max()) if extent is None else extent)
    if extent <= frames.extent:
        return Frames(frames.values[:, :extent], frames.lengths)
    return Frames(
        F.pad(frames.values, (0, 0) * (frames.values.dim() - 2) + (0, extent - frames.extent)), frames.lengths
    )


def joined(parts: list[Frames]) -> Frames:
    """Each sample's frames of every part, one after another."""
    if len(parts) == 1:
        return parts[0]
    real = torch.cat([part.mask for part in parts], 1)
    order = real.argsort(dim=1, descending=True, stable=True)
    return Frames(torch.cat([part.values for part in parts], 1).take_along_dim(order[..., None], 1), real.sum(1))


def with_first(vectors: Tensor, frames: Frames) -> Frames:
    return Frames(torch.cat([vectors[:, None].to(frames.values.dtype), frames.values], 1), frames.lengths + 1)


def without_first(frames: Frames) -> Frames:
    return Frames(frames.values[:, 1:], frames.lengths - 1)


def attended(frames: Frames) -> Tensor:
    """[batch, 1, 1, frames], as a mask of keys. Attention over nothing is NaN, so the first is always there."""
    return frames._replace(lengths=frames.lengths.clamp(min=1)).mask[:, None, None]


def softmax_over(scores: Tensor, present: Tensor) -> Tensor:
    """Along axis 1, in float32, with zeros for what is absent."""
    return scores.float().masked_fill(~present, torch.finfo(torch.float32).min).softmax(1) * present


def of_pictures(cells: Tensor, lengths: Tensor) -> Frames:
    """[batch, frames, cells, width] as one sequence a sample."""
    return Frames(cells.flatten(1, 2), lengths * cells.shape[2])


def greatest(frames: Frames) -> Tensor:
    found = frames.dense().masked_fill(~frames.mask[..., None], -math.inf).amax(1)
    return found.masked_fill(frames.lengths[:, None] == 0, 0)
