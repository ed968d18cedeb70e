import torch
from torch import Tensor, nn

from gatepool.batch import Frames, mean
from gatepool.config import Config, ModelConfig
from gatepool.models.frames import greatest
from gatepool.models.inputs import Inputs, slot
from gatepool.models.norm import BatchNorm
from gatepool.models.output import Output, output_layer
from gatepool.models.sets.pooling import SetPooling
from gatepool.models.sets.thinning import Thinning
from gatepool.models.sets.transformer import Transformer, with_positions
from gatepool.schema import Schema


class _Embedding(nn.Module):
    """It ends in no ReLU, whose ties at zero would blur which modality has won a coordinate."""

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__()
        self.norm = BatchNorm(width, config)
        self.layers = nn.Sequential(nn.Linear(width, config.width), nn.ReLU(), nn.Linear(config.width, config.width))

    def forward(self, frames: Frames) -> Frames:
        return Frames(self.layers(self.norm(frames.dense(), frames.lengths)), frames.lengths)


class DeepSets(nn.Module):
    """Embed every element in one space, pool them all together, and classify."""

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        model, self.inputs = config.model, Inputs(schema, config)
        self.embeddings = nn.ModuleDict({slot(name): _Embedding(d, model) for name, d in self.inputs.widths.items()})
        self.thinnings = nn.ModuleDict({slot(name): Thinning() for name in self.inputs.widths})
        self._sums = model.set_pooling == "sum"
        self.pooling = SetPooling(model.set_pooling, model.width)
        self.head = nn.Sequential(
            BatchNorm(model.width, model),
            nn.Dropout(model.pooled_dropout),
            nn.Linear(model.width, model.width),
            nn.ReLU(),
            nn.Dropout(model.dropout),
            output_layer(model.width, schema),
        )

    def forward(self, inputs: dict[str, Frames]) -> Output:
        sets = [self.arrange(name, self.embeddings[slot(name)](each)) for name, each in self.inputs(inputs).items()]
        present = torch.cat([each.mask for each in sets], 1)
        elements = self.mix(torch.cat([each.values for each in sets], 1), present)
        pooled, shares = self.pooling(elements, present, [each.values.shape[1] for each in sets])
        details = {f"importance.{name}": share for name, share in zip(self.inputs.widths, shares.T, strict=True)}
        return Output(self.head(pooled), details=details)

    def arrange(self, modality: str, elements: Frames) -> Frames:
        if not self._sums:
            return elements
        return elements._replace(values=elements.values * self.kept(modality, elements)[:, None, None])

    def kept(self, modality: str, elements: Frames) -> Tensor:
        shares: Tensor = self.thinnings[slot(modality)](elements)
        return shares

    def mix(self, elements: Tensor, present: Tensor) -> Tensor:
        return elements


class _Attending(DeepSets):
    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__(schema, config)
        self.fusion = Transformer(config.model)
        self.codes = nn.Parameter(torch.randn(len(schema.modalities), config.model.width) * 0.02)

    def code(self, modality: str) -> Tensor:
        return self.codes[list(self.inputs.widths).index(modality)]

    def mix(self, elements: Tensor, present: Tensor) -> Tensor:
        mixed: Tensor = self.fusion(elements, present)
        return mixed


class HierarchicalTransformer(_Attending):
    """A transformer and a mean make one token of each modality, and another transformer fuses the tokens."""

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__(schema, config)
        self.within = nn.ModuleDict({slot(name): Transformer(config.model) for name in schema.modalities})

    def arrange(self, modality: str, elements: Frames) -> Frames:
        mixed = self.within[slot(modality)](
            with_positions(elements.values, self.kept(modality, elements)), elements.mask
        )
        token = mean(Frames(mixed, elements.lengths)) + self.code(modality)
        return Frames(token[:, None], elements.lengths.clamp(max=1))


class FlatTransformer(_Attending):
    """One transformer over every element and a summary of each modality, with codes for modality and position."""

    def arrange(self, modality: str, elements: Frames) -> Frames:
        tokens = torch.cat(
            [greatest(elements)[:, None], with_positions(elements.values, self.kept(modality, elements))], 1
        )
        return Frames(tokens + self.code(modality), elements.lengths + (elements.lengths > 0))
