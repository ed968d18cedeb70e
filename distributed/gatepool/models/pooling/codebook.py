import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import ModelConfig
from gatepool.models.norm import BatchNorm
from gatepool.models.pooling.base import for_place
from gatepool_kernels import soft_assign


class Codebook(nn.Module):
    """Standardises frames, and assigns each softly to learned clusters."""

    def __init__(self, width: int, place: int, config: ModelConfig) -> None:
        super().__init__()
        self.count = for_place(config.clusters, place)
        self.frame_norm, self.logit_norm = BatchNorm(width, config), BatchNorm(self.count, config)
        self.assignment = nn.Parameter(torch.randn(self.count, width) / width**0.5)

    def assign(self, frames: Frames) -> tuple[Tensor, Tensor]:
        """The standardised frames and their [batch, frames, clusters] assignments, both zero for padding."""
        x = self.frame_norm(frames.dense(), frames.lengths)
        return x, soft_assign(F.linear(x, self.assignment), self.logit_norm.state(), frames.lengths)
