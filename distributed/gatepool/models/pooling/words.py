"""How much of the frames each cluster is given: a soft bag of words (Miech et al., 2017)."""

from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import ModelConfig
from gatepool.models.frames import unit
from gatepool.models.norm import BatchNorm
from gatepool.models.pooling.codebook import Codebook
from gatepool.models.pooling.vlad import UnitPooling


class _Bag(Codebook):
    def __init__(self, width: int, place: int, config: ModelConfig) -> None:
        super().__init__(width, place, config)
        self.width = self.count

    def forward(self, frames: Frames) -> Tensor:
        return unit(self.assign(frames)[1].sum(1))


class _GatedBag(_Bag):
    def __init__(self, width: int, place: int, config: ModelConfig) -> None:
        super().__init__(width, place, config)
        self.gate = nn.Sequential(nn.Linear(self.count, width, bias=False), nn.Linear(width, self.count, bias=False))
        self.gate_norm = BatchNorm(self.count, config)

    def forward(self, frames: Frames) -> Tensor:
        _, weights = self.assign(frames)
        logits = self.gate_norm.where(self.gate(unit(weights.amax(1))), frames.lengths > 0)
        return unit(weights.sum(1) * logits.sigmoid())


class SoftDBoW(UnitPooling):
    def part(self, width: int, place: int, config: ModelConfig) -> _Bag:
        return _Bag(width, place, config)


class GatedDBoF(UnitPooling):
    """The widest modality's counts are gated by each cluster's best match."""

    def part(self, width: int, place: int, config: ModelConfig) -> _Bag:
        return (_Bag if place else _GatedBag)(width, place, config)
