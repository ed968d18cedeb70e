"""Learnable pooling with context gating (Miech, Laptev and Sivic, 2017)."""

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import Config
from gatepool.models.gating import ContextGate, MixtureOfExperts
from gatepool.models.inputs import Inputs
from gatepool.models.norm import BatchNorm
from gatepool.models.pooling import POOLINGS
from gatepool.schema import Schema

_OPEN_GATE = 3.0  # sigmoid(3) = 0.95
_PSEUDO_COUNT = 10  # A rare class that starts at its bare frequency ends up scored too low.


class GatedPooling(nn.Module):
    """Pool each modality, join, project, gate, mix experts, gate again. Gives each class's probability."""

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        model, classes = config.model, len(schema.classes.names)
        self.inputs = Inputs(schema, config)
        self.pooling = POOLINGS[model.pooling](self.inputs.widths, model)
        self.pooled_dropout = nn.Dropout(model.pooled_dropout)
        width = self.pooling.width

        self.projection = nn.Sequential()
        if model.hidden:
            linear = nn.Linear(width, model.hidden, bias=not model.hidden_activation)
            nn.init.normal_(linear.weight, std=self.pooling.projection_std)
            self.projection.append(linear)
            if model.hidden_activation:
                self.projection.extend([BatchNorm(model.hidden, model), nn.ReLU6()])
            else:
                nn.init.normal_(linear.bias, std=0.01)
            width = model.hidden

        self.hidden_gate = ContextGate(width, model) if model.hidden_gate else nn.Identity()
        self.dropout = nn.Dropout(model.dropout)
        self.mixture = MixtureOfExperts(width, classes, model)
        self.class_gate = ContextGate(classes, model) if model.class_gate else nn.Identity()
        if model.init == "prior":
            self._start_at_prior(schema, model.experts)

    def forward(self, inputs: dict[str, Frames]) -> Tensor:
        pooled = self.pooled_dropout(self.pooling(self.inputs(inputs)))
        return self.classify(self.projection(pooled))

    def classify(self, hidden: Tensor) -> Tensor:
        probabilities: Tensor = self.class_gate(self.mixture(self.dropout(self.hidden_gate(hidden))))
        return probabilities

    @torch.no_grad()
    def _start_at_prior(self, schema: Schema, experts: int) -> None:
        """Start near each class's frequency, with the class gate open.

        From the published start, Adam spends thousands of steps on these biases: longer than a small run lasts.
        """
        frequency = (torch.tensor(schema.class_counts) + _PSEUDO_COUNT) / (schema.samples + 2 * _PSEUDO_COUNT)
        self.mixture.experts.bias.copy_(frequency.logit().repeat(experts))
        if isinstance(self.class_gate, ContextGate):
            self.class_gate.norm.bias.fill_(_OPEN_GATE)
