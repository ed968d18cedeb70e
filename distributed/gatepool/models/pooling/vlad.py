"""Statistics of the frames that each cluster is given (Arandjelović et al., 2016; Miech et al., 2017)."""

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import ModelConfig
from gatepool.models.frames import unit
from gatepool.models.pooling.base import Pooling
from gatepool.models.pooling.codebook import Codebook
from gatepool_kernels import Clusters, netvlad


class _Centred(Codebook):
    centres: Tensor

    def __init__(self, width: int, place: int, config: ModelConfig, *, learned: bool = True) -> None:
        super().__init__(width, place, config)
        self.width = self.count * width
        if learned:
            self.centres = nn.Parameter(torch.randn(self.count, width) / width**0.5)
        else:
            self.register_buffer("centres", torch.zeros(self.count, width), persistent=False)

    def clusters(self) -> Clusters:
        return Clusters(self.assignment, self.centres, self.frame_norm.state(), self.logit_norm.state())


class _Fisher(_Centred):
    def __init__(self, width: int, place: int, config: ModelConfig) -> None:
        super().__init__(width, place, config)
        self.width *= 2
        self.spread = nn.Parameter(1 + torch.randn(self.count, width) / width**0.5)

    def forward(self, frames: Frames) -> Tensor:
        x, weights = self.assign(frames)
        sums, squares = (weights.mT @ torch.cat([x, x.square()], -1)).float().chunk(2, -1)
        mass, scale = weights.sum(1, dtype=torch.float32)[..., None], self.spread.square() + 1e-6
        first = sums - mass * self.centres
        second = (squares - self.centres * (sums + first)) / scale.square() - mass
        # The authors' code gives the second order no norm for each cluster.
        return torch.cat([unit(unit(first / scale).flatten(1)), unit(second.flatten(1))], 1)


class UnitPooling(Pooling):
    def projection_std(self, config: ModelConfig) -> float:
        """The authors go by the clusters and not the fan-in, since the output has unit length."""
        return float(config.clusters[0] ** -0.5)


class NetVLAD(UnitPooling):
    """Each frame's offsets from learned centres, summed by its soft assignment to them."""

    def part(self, width: int, place: int, config: ModelConfig) -> _Centred:
        return _Centred(width, place, config)

    def forward(self, inputs: dict[str, Frames]) -> Tensor:
        return netvlad([(inputs[name], part.clusters()) for name, part in self.parts.items()])


class NetRVLAD(NetVLAD):
    """The frames themselves in place of their offsets."""

    def part(self, width: int, place: int, config: ModelConfig) -> _Centred:
        return _Centred(width, place, config, learned=False)


class NetFV(UnitPooling):
    """The offsets and their squares, in units of a learned spread."""

    def part(self, width: int, place: int, config: ModelConfig) -> _Fisher:
        return _Fisher(width, place, config)
