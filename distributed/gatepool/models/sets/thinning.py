import torch
from torch import Tensor, nn

from gatepool.batch import Frames


class Thinning(nn.Module):
    """Training sees a few of a long sample's frames and evaluation sees all, which would change a sum or a position."""

    longest: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("longest", torch.zeros(()))

    def forward(self, frames: Frames) -> Tensor:
        """[batch]: the share of each sample's frames that training would have kept."""
        if self.training:
            self.longest.clamp_(min=frames.extent)
        return (self.longest / frames.lengths.clamp(min=1)).clamp(max=1).masked_fill(self.longest == 0, 1)
