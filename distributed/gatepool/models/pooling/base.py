from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import ModelConfig
from gatepool.models.inputs import slot

T = TypeVar("T")


def for_place(values: list[T], place: int) -> T:
    """Sizes are listed from the widest modality to the narrowest, and the last repeats."""
    return values[min(place, len(values) - 1)]


class Pooling(nn.Module):
    """A part for each modality, which has a `width` and maps its `Frames` to [batch, width]."""

    def __init__(self, widths: dict[str, int], config: ModelConfig) -> None:
        super().__init__()
        widest_first = sorted(widths, key=lambda name: (-widths[name], name == "audio"))
        self.parts = {name: self.part(width, widest_first.index(name), config) for name, width in widths.items()}
        for name, part in self.parts.items():
            self.add_module(slot(name), part)
        self.width: int = sum(part.width for part in self.parts.values())

    def part(self, width: int, place: int, config: ModelConfig) -> Any:
        raise NotImplementedError

    def projection_std(self, config: ModelConfig) -> float:
        """How the next layer's weights start."""
        return float(self.width**-0.5)

    def forward(self, inputs: dict[str, Frames]) -> Tensor:
        return torch.cat([part(inputs[name]) for name, part in self.parts.items()], 1)
