"""A sequence of frames to one vector. An absent modality gives zeros."""

import torch
from torch import Tensor, nn

from gatepool.batch import Ragged
from gatepool.config import ModelConfig
from gatepool.models.norm import BatchNorm
from gatepool_kernels import Clusters, Frames, netvlad


class NetVLAD(nn.Module):
    """Each frame's offsets from learned centres, summed by its soft assignment to them."""

    def __init__(self, width: int, clusters: int, config: ModelConfig) -> None:
        super().__init__()
        self.width = clusters * width
        self.frame_norm, self.logit_norm = BatchNorm(width, config), BatchNorm(clusters, config)
        self.assignment = nn.Parameter(torch.randn(clusters, width) / width**0.5)
        self.centres = nn.Parameter(torch.randn(clusters, width) / width**0.5)

    def forward(self, frames: Ragged) -> Tensor:
        norms = self.frame_norm.state(), self.logit_norm.state()
        return netvlad([(Frames(frames.values, frames.lengths), Clusters(self.assignment, self.centres, *norms))])


class Mean(nn.Module):
    def __init__(self, width: int, clusters: int, config: ModelConfig) -> None:
        super().__init__()
        self.width = width
        self.norm = BatchNorm(width, config)

    def forward(self, frames: Ragged) -> Tensor:
        mean = frames.values.where(frames.mask[..., None], 0).sum(1) / frames.lengths.clamp(min=1)[:, None]
        present = frames.lengths > 0
        normalised: Tensor = self.norm(mean, present)
        return normalised * present[:, None]


POOLINGS: dict[str, type[NetVLAD | Mean]] = {"netvlad": NetVLAD, "mean": Mean}
