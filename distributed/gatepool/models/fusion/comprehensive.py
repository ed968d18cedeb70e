"""Comprehensive semi-supervised multi-modal learning (Yang et al., 2019)."""

from torch import nn

from gatepool.batch import Frames
from gatepool.config import Config
from gatepool.models.frames import softmax_over
from gatepool.models.fusion.towers import Towers, for_each_modality
from gatepool.models.output import Output, output_layer
from gatepool.schema import Schema


class ComprehensiveFusion(nn.Module):
    """One scorer weighs each modality's vector for the fused head. Each modality also has a head of its own."""

    task = "semi-supervised"

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        width = config.model.width
        self.towers = Towers(schema, config)
        self.heads = nn.ModuleList(output_layer(width, schema) for _ in schema.modalities)
        self.scorer = nn.Sequential(
            nn.Linear(width, 64), nn.ReLU(), nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 1, False)
        )
        self.head = output_layer(width, schema)

    def forward(self, inputs: dict[str, Frames]) -> Output:
        vectors, present = self.towers(inputs)
        weights = softmax_over(self.scorer(vectors)[..., 0], present)
        details = {f"importance.{name}": own for name, own in zip(self.towers.inputs.widths, weights.T, strict=True)}
        fused = self.head((weights[..., None] * vectors).sum(1))
        return Output(fused, for_each_modality(self.heads, vectors), present, details)
