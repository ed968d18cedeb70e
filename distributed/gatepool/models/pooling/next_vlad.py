"""NeXtVLAD (Lin, Xiao and Fan, 2018): each frame is widened and cut into groups, which share narrow centres."""

import math

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import ModelConfig
from gatepool.models.frames import unit
from gatepool.models.norm import BatchNorm
from gatepool.models.pooling.base import Pooling, for_place
from gatepool_kernels import soft_assign

_EXPANSION = 2


class _Groups(nn.Module):
    def __init__(self, width: int, place: int, config: ModelConfig) -> None:
        super().__init__()
        groups, clusters = for_place(config.groups, place), for_place(config.clusters, place)
        narrow = math.ceil(_EXPANSION * width / groups)
        self.width = clusters * narrow
        self.expansion, self.attention = nn.Linear(width, groups * narrow), nn.Linear(groups * narrow, groups)
        self.assignment = nn.Linear(groups * narrow, groups * clusters, bias=False)
        self.centres = nn.Parameter(torch.randn(clusters, narrow) * (2 / narrow) ** 0.5)
        self.logit_norm, self.norm = BatchNorm(groups * clusters, config), BatchNorm(self.width, config)
        for layer in (self.expansion, self.attention, self.assignment):
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, frames: Frames) -> Tensor:
        wide, (clusters, narrow) = self.expansion(frames.dense()), self.centres.shape
        attention = self.attention(wide).sigmoid()
        assigned = soft_assign(self.assignment(wide), self.logit_norm.state(), frames.lengths, attention.shape[-1])
        weights = (assigned.unflatten(-1, (-1, clusters)) * attention[..., None]).flatten(1, 2)
        sums = weights.mT @ wide.unflatten(-1, (-1, narrow)).flatten(1, 2)
        residuals = unit(sums - weights.sum(1, dtype=torch.float32)[..., None] * self.centres)
        return self.norm.where(residuals.flatten(1), frames.lengths > 0)


class NeXtVLAD(Pooling):
    def part(self, width: int, place: int, config: ModelConfig) -> _Groups:
        return _Groups(width, place, config)
