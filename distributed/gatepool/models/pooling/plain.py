"""Pooling with nothing to learn but a scale."""

from collections.abc import Callable

from torch import Tensor, nn

from gatepool.batch import Frames, mean
from gatepool.config import ModelConfig
from gatepool.models.frames import greatest
from gatepool.models.norm import BatchNorm
from gatepool.models.pooling.base import Pooling


class Standardised(nn.Module):
    def __init__(self, reduce: Callable[[Frames], Tensor], width: int, config: ModelConfig) -> None:
        super().__init__()
        self._reduce, self.width, self.norm = reduce, width, BatchNorm(width, config)

    def forward(self, frames: Frames) -> Tensor:
        return self.norm.where(self._reduce(frames), frames.lengths > 0)


class Mean(Pooling):
    def part(self, width: int, place: int, config: ModelConfig) -> Standardised:
        return Standardised(mean, width, config)


class Max(Pooling):
    def part(self, width: int, place: int, config: ModelConfig) -> Standardised:
        return Standardised(greatest, width, config)
