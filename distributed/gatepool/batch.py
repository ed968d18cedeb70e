"""What the data layer hands to a task. Named tuples, so that ZeRO-3 and pytrees see the tensors inside."""

from typing import NamedTuple

import torch
from torch import Tensor

from gatepool_kernels import Frames
from gatepool_kernels.frames.state import BYTE_STEP, BYTE_ZERO

__all__ = ["TARGET", "UNLABELLED", "Batch", "Frames", "mean"]

UNLABELLED, TARGET = "unlabelled", "target"


class Batch(NamedTuple):
    inputs: dict[str, Frames]
    """By modality: stored features, pictures [batch, frames, size, size, 3] as bytes, sound, or token ids.

    A sample that lacks a modality has length 0 there.
    """
    labels: Tensor
    """[batch, most labels]: class ids padded with NO_LABEL. An id past the model's is a class it never saw."""
    targets: Tensor | None = None
    """[batch, targets], for regression."""
    streams: dict[str, "Batch"] = {}
    """In training, this step's samples of the stage's other streams."""
    captions: Frames | None = None
    """[batch * drawn, tokens]: each sample's, next to each other. One that it lacks has length 0."""
    rows: Tensor | None = None
    """[batch]: which samples of the split these are. A batch may hold one twice."""


def mean(frames: Frames) -> Tensor:
    """[batch, width]. A sample that has no frames gives zeros."""
    lengths = frames.lengths.clamp(min=1)[:, None]
    if frames.values.dtype != torch.uint8 or frames.picks is not None:
        return frames.dense().sum(1) / lengths
    # Decoding is linear, so bytes are averaged first.
    shares = (
        frames.mask if frames.scales is None else frames.scales[:, : frames.extent].where(frames.mask, 0)
    ) / lengths
    with torch.autocast(shares.device.type, enabled=False):
        sums = (shares[:, None] @ frames.values.to(shares.dtype))[:, 0]
    return sums * BYTE_STEP + shares.sum(1, keepdim=True) * BYTE_ZERO
