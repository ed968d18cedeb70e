"""What the data layer hands to a task. Named tuples, so that ZeRO-3 and pytrees see the tensors inside."""

from typing import NamedTuple

import torch
from torch import Tensor


class Ragged(NamedTuple):
    """One modality of a batch: a padded sequence for each sample. Length 0 means that it is absent."""

    values: Tensor
    """[batch, frames, ...], zero past each length."""
    lengths: Tensor
    """[batch]"""
    picks: Tensor | None = None
    """[batch, frames]: the stored features that training drew, left for the device to gather."""

    @property
    def mask(self) -> Tensor:
        return torch.arange(self.values.shape[1], device=self.lengths.device) < self.lengths[:, None]


class Batch(NamedTuple):
    inputs: dict[str, Ragged]
    labels: Tensor
    """[batch, most labels]: class ids padded with NO_LABEL. An id past the model's is a class it never saw."""
