"""Each modality's frames to one vector, and the vectors joined. An absent modality gives zeros."""

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import ModelConfig
from gatepool.models.inputs import slot
from gatepool.models.norm import BatchNorm
from gatepool_kernels import Clusters, netvlad


class _Codebook(nn.Module):
    def __init__(self, width: int, clusters: int, config: ModelConfig) -> None:
        super().__init__()
        self.frame_norm, self.logit_norm = BatchNorm(width, config), BatchNorm(clusters, config)
        self.assignment = nn.Parameter(torch.randn(clusters, width) / width**0.5)
        self.centres = nn.Parameter(torch.randn(clusters, width) / width**0.5)

    def clusters(self) -> Clusters:
        return Clusters(self.assignment, self.centres, self.frame_norm.state(), self.logit_norm.state())


class NetVLAD(nn.Module):
    """Each frame's offsets from learned centres, summed by its soft assignment to them."""

    def __init__(self, widths: dict[str, int], config: ModelConfig) -> None:
        super().__init__()
        widest_first = sorted(widths, key=lambda name: -widths[name])
        counts = {name: config.clusters[min(n, len(config.clusters) - 1)] for n, name in enumerate(widest_first)}
        self._codebooks = {name: _Codebook(width, counts[name], config) for name, width in widths.items()}
        for name, codebook in self._codebooks.items():
            self.add_module(slot(name), codebook)
        self.width = sum(counts[name] * width for name, width in widths.items())
        # The authors scale the next layer by the clusters and not the fan-in, since the output has unit length.
        self.projection_std = config.clusters[0] ** -0.5

    def forward(self, inputs: dict[str, Frames]) -> Tensor:
        return netvlad([(inputs[name], codebook.clusters()) for name, codebook in self._codebooks.items()])


class Mean(nn.Module):
    """The mean frame, standardised."""

    def __init__(self, widths: dict[str, int], config: ModelConfig) -> None:
        super().__init__()
        self.norms = nn.ModuleDict({slot(name): BatchNorm(width, config) for name, width in widths.items()})
        self.width = sum(widths.values())
        self.projection_std = self.width**-0.5

    def forward(self, inputs: dict[str, Frames]) -> Tensor:
        means = []
        for name, frames in inputs.items():
            mean, present = frames.dense().sum(1) / frames.lengths.clamp(min=1)[:, None], frames.lengths > 0
            means.append(self.norms[slot(name)](mean[:, None], present.long())[:, 0])
        return torch.cat(means, 1)


POOLINGS: dict[str, type[NetVLAD | Mean]] = {"netvlad": NetVLAD, "mean": Mean}
