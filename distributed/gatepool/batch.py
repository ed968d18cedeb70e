"""What the data layer hands to a task. Named tuples, so that ZeRO-3 and pytrees see the tensors inside."""

from typing import NamedTuple

from torch import Tensor

from gatepool_kernels import Frames

__all__ = ["TARGET", "UNLABELLED", "Batch", "Frames"]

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
