import torch
from torch import Tensor, nn

from gatepool.batch import Frames, mean
from gatepool.config import Config, ModelConfig
from gatepool.models.inputs import Inputs, slot
from gatepool.models.pooling.plain import Standardised
from gatepool.schema import Schema


class Towers(nn.Module):
    """Each modality's standardised mean, through `model.layers` layers of its own."""

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        self.inputs = Inputs(schema, config)
        self.towers = nn.ModuleDict({slot(name): _tower(d, config.model) for name, d in self.inputs.widths.items()})

    def forward(self, inputs: dict[str, Frames]) -> tuple[Tensor, Tensor]:
        """[batch, modalities, width], zero where absent, and [batch, modalities] presence."""
        frames = self.inputs(inputs)
        present = presence(frames)
        vectors = torch.stack([self.towers[slot(name)](each) for name, each in frames.items()], 1)
        return vectors * present[..., None], present


def presence(frames: dict[str, Frames]) -> Tensor:
    return torch.stack([each.lengths > 0 for each in frames.values()], 1)


def for_each_modality(heads: nn.ModuleList, vectors: Tensor) -> Tensor:
    return torch.stack([head(own) for head, own in zip(heads, vectors.unbind(1), strict=True)], 1)


def _tower(width: int, config: ModelConfig) -> nn.Module:
    layers: list[nn.Module] = [Standardised(mean, width, config), nn.Dropout(config.pooled_dropout)]
    for before in [width] + [config.width] * (config.layers - 1):
        layers += [nn.Linear(before, config.width), nn.ReLU()]
    return nn.Sequential(*layers, nn.Dropout(config.dropout))
