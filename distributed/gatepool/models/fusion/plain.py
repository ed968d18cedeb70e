"""Early and late fusion, as in PaddleMM."""

from torch import nn

from gatepool.batch import Frames
from gatepool.config import Config
from gatepool.models.fusion.towers import Towers, for_each_modality
from gatepool.models.output import Output, output_layer
from gatepool.schema import Schema


class EarlyFusion(nn.Module):
    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        width, self._adds = config.model.width, config.model.early == "add"
        self.towers = Towers(schema, config)
        joining = [] if self._adds else [nn.Linear(len(schema.modalities) * width, width), nn.ReLU()]
        self.head = nn.Sequential(*joining, output_layer(width, schema))

    def forward(self, inputs: dict[str, Frames]) -> Output:
        vectors, _ = self.towers(inputs)
        return Output(self.head(vectors.sum(1) if self._adds else vectors.flatten(1)))


class LateFusion(nn.Module):
    """The mean of the present modalities' logits, or for each class the one that lies farthest from zero."""

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        self._averages = config.model.late == "mean"
        self.towers = Towers(schema, config)
        self.heads = nn.ModuleList(output_layer(config.model.width, schema) for _ in schema.modalities)

    def forward(self, inputs: dict[str, Frames]) -> Output:
        vectors, present = self.towers(inputs)
        logits = for_each_modality(self.heads, vectors) * present[..., None]
        if self._averages:
            return Output(logits.sum(1) / present.sum(1, keepdim=True).clamp(min=1))
        return Output(logits.gather(1, logits.abs().argmax(1, keepdim=True))[:, 0])
