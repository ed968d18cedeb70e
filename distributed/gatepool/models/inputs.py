from torch import nn

from gatepool.batch import Frames, mean
from gatepool.config import Config
from gatepool.models.encoders import encoder_for
from gatepool.models.frames import joined
from gatepool.models.norm import BatchNorm
from gatepool.schema import BOXES, DETECTIONS, Schema
from gatepool_kernels import unit_scales


def slot(modality: str) -> str:
    """A modality's key in a ModuleDict, where a bare name such as `type` would clash with an attribute."""
    return f"of_{modality}"


class Inputs(nn.Module):
    """Every modality, raw or stored, to frames ready for pooling. Each branch runs for every batch, present or not."""

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        stored = [name for name, modality in schema.modalities.items() if modality.kind == "features"]
        groups = {"joint": [stored] if stored else [], "separate": [[name] for name in stored], "none": []}
        self._unit_groups = groups[config.model.feature_norm]
        self.encoders = nn.ModuleDict()
        self.widths: dict[str, int] = {}
        for name, modality in schema.modalities.items():
            if (encoder := encoder_for(name, modality, config)) is not None:
                self.encoders[slot(name)], self.widths[name] = encoder, encoder.width
            else:
                self.widths[name] = modality.width or 0

    def forward(self, inputs: dict[str, Frames]) -> dict[str, Frames]:
        frames = dict(inputs)
        for group in self._unit_groups:
            scales = unit_scales([inputs[name] for name in group])
            frames |= {name: inputs[name]._replace(scales=scales) for name in group}
        return {
            name: self.encoders[slot(name)](frames[name]) if slot(name) in self.encoders else frames[name]
            for name in self.widths
        }


class Elements(nn.Module):
    """Every modality's frames, standardised and projected to `model.width`, as one sequence. Pooled, their means."""

    def __init__(self, schema: Schema, config: Config, *, pooled: bool = False) -> None:
        super().__init__()
        self.inputs, self._pooled, model = Inputs(described(schema), config), pooled, config.model
        self.norms = nn.ModuleList(BatchNorm(width, model) for width in self.inputs.widths.values())
        self.dropout = nn.Dropout(model.pooled_dropout)
        self.projections = nn.ModuleList(nn.Linear(width, model.width) for width in self.inputs.widths.values())

    def forward(self, inputs: dict[str, Frames]) -> Frames:
        return self.project(self.inputs(inputs))

    def project(self, features: dict[str, Frames]) -> Frames:
        parts = []
        for frames, norm, projection in zip(features.values(), self.norms, self.projections, strict=True):
            values, lengths = (
                (mean(frames)[:, None], frames.lengths.clamp(max=1))
                if self._pooled
                else (frames.dense(), frames.lengths)
            )
            parts.append(Frames(projection(self.dropout(norm(values, lengths))), lengths))
        return joined(parts)


def described(schema: Schema) -> Schema:
    """Without the modalities that only say where and what another's regions are."""
    kept = {name: each for name, each in schema.modalities.items() if name not in (BOXES, DETECTIONS)}
    return schema.model_copy(update={"modalities": kept or schema.modalities})
