"""Learnable pooling with context gating (Miech, Laptev and Sivic, 2017)."""

import torch
from torch import Tensor, nn

from gatepool.batch import Ragged
from gatepool.config import Config
from gatepool.models.gating import ContextGate, MixtureOfExperts
from gatepool.models.inputs import Inputs, slot
from gatepool.models.norm import BatchNorm
from gatepool.models.pooling import POOLINGS
from gatepool.schema import Schema

_OPEN_GATE = 3.0  # sigmoid(3) = 0.95


class GatedPooling(nn.Module):
    """Pool each modality, join, project, gate, mix experts, gate again. Gives each class's probability."""

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        model, classes = config.model, len(schema.classes.names)
        self.inputs = Inputs(schema, config)

        widest_first = sorted(self.inputs.widths.items(), key=lambda entry: -entry[1])
        clusters = model.clusters + model.clusters[-1:] * len(widest_first)
        pools = {
            slot(name): POOLINGS[model.pooling](width, count, model)
            for (name, width), count in zip(widest_first, clusters, strict=False)
        }
        self.pools = nn.ModuleDict(pools)
        width = sum(pool.width for pool in pools.values())

        self.projection = nn.Sequential()
        if model.hidden:
            linear = nn.Linear(width, model.hidden, bias=not model.hidden_activation)
            # The authors scale by the clusters and not the fan-in, since NetVLAD's output has unit length.
            nn.init.normal_(linear.weight, std=(clusters[0] if model.pooling == "netvlad" else width) ** -0.5)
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

    def forward(self, inputs: dict[str, Ragged]) -> Tensor:
        pooled = [self.pools[slot(name)](frames) for name, frames in self.inputs(inputs).items()]
        hidden = self.hidden_gate(self.projection(torch.cat(pooled, 1)))
        probabilities: Tensor = self.class_gate(self.mixture(self.dropout(hidden)))
        return probabilities

    @torch.no_grad()
    def _start_at_prior(self, schema: Schema, experts: int) -> None:
        """Start near each class's frequency, with the class gate open.

        From the published start, Adam spends thousands of steps on these biases: longer than a small run lasts.
        """
        frequency = (torch.tensor(schema.class_counts) + 0.5) / (schema.samples + 1)
        self.mixture.experts.bias.copy_(frequency.logit().repeat(experts))
        if isinstance(self.class_gate, ContextGate):
            self.class_gate.norm.bias.fill_(_OPEN_GATE)
