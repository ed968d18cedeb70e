"""Learnable pooling with context gating (Miech, Laptev and Sivic, 2017)."""

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import Config, ModelConfig
from gatepool.errors import GatepoolError
from gatepool.models.gating import ContextGate, Logistic, MixtureOfExperts, SqueezedGate
from gatepool.models.inputs import Inputs
from gatepool.models.norm import BatchNorm
from gatepool.models.output import prior_logits
from gatepool.models.pooling import POOLINGS
from gatepool.schema import Schema

_OPEN_GATE = 3.0  # sigmoid(3) = 0.95


class Branch(nn.Module):
    """Pool each modality, join, project, gate, mix experts, gate again. Gives each class's probability."""

    def __init__(self, widths: dict[str, int], schema: Schema, model: ModelConfig) -> None:
        super().__init__()
        if schema.targets:
            raise GatepoolError("the pooling models only classify: for numeric targets use a set or fusion model")
        if model.expert_hidden and not model.experts:
            raise GatepoolError("model.expert_hidden needs experts: set model.experts=2")
        if model.joined and model.pooling not in ("gru", "lstm"):
            raise GatepoolError("model.joined is for model.pooling=gru or lstm")
        self.pooling = POOLINGS[model.pooling](widths, model)
        self.pooled_dropout = nn.Dropout(model.pooled_dropout)
        width, classes = model.hidden or self.pooling.width, schema.outputs
        self.projection = self._projection(model) if model.hidden else nn.Sequential()

        gate = SqueezedGate if model.gate_reduction else ContextGate
        self.hidden_gate = gate(width, model) if model.hidden_gate else nn.Identity()
        self.dropout = nn.Dropout(model.dropout)
        self.mixture = (MixtureOfExperts if model.experts else Logistic)(width, classes, model)
        self.class_gate = ContextGate(classes, model) if model.class_gate else nn.Identity()
        if model.init == "prior":
            self._start_at_prior(schema, max(1, model.experts))

    def forward(self, frames: dict[str, Frames]) -> Tensor:
        return self.classify(self.projection(self.pooled_dropout(self.pooling(frames))))

    def classify(self, hidden: Tensor) -> Tensor:
        probabilities: Tensor = self.class_gate(self.mixture(self.dropout(self.hidden_gate(hidden))))
        return probabilities

    def _projection(self, model: ModelConfig) -> nn.Sequential:
        assert model.hidden
        is_normed = model.hidden_norm or model.hidden_activation
        linear = nn.Linear(self.pooling.width, model.hidden, bias=not is_normed)
        nn.init.normal_(linear.weight, std=self.pooling.projection_std(model))
        if is_normed:
            return nn.Sequential(linear, BatchNorm(model.hidden, model), *[nn.ReLU6()] * model.hidden_activation)
        nn.init.normal_(linear.bias, std=0.01)
        return nn.Sequential(linear)

    @torch.no_grad()
    def _start_at_prior(self, schema: Schema, experts: int) -> None:
        """Start near each class's frequency, with the class gate open.

        From the published start, Adam spends thousands of steps on these biases: longer than a small run lasts.
        """
        self.mixture.experts.bias.copy_(prior_logits(schema).repeat(experts))
        if isinstance(self.class_gate, ContextGate):
            self.class_gate.norm.bias.fill_(_OPEN_GATE)


class GatedPooling(Branch):
    def __init__(self, schema: Schema, config: Config) -> None:
        inputs = Inputs(schema, config)
        super().__init__(inputs.widths, schema, config.model)
        self.inputs = inputs

    def forward(self, frames: dict[str, Frames]) -> Tensor:
        return super().forward(self.inputs(frames))
