"""Several pooling models trained as one, whose blend teaches each of them (Lin, Xiao and Fan, 2018)."""

import torch
from torch import nn

from gatepool.batch import Frames
from gatepool.config import Config
from gatepool.models.gated_pooling import Branch
from gatepool.models.inputs import Inputs
from gatepool.models.output import Output
from gatepool.models.pooling.plain import Mean
from gatepool.schema import Schema


class PoolingMixture(nn.Module):
    task = "distilled"

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        self.inputs = Inputs(schema, config)
        widths, model = self.inputs.widths, config.model
        self.branches = nn.ModuleList(Branch(widths, schema, model) for _ in range(model.branches))
        self.mean = Mean(widths, model)
        self.chooser = nn.Linear(self.mean.width, model.branches)

    def forward(self, inputs: dict[str, Frames]) -> Output:
        frames = self.inputs(inputs)
        members = torch.stack([branch(frames).float().logit(1e-7) for branch in self.branches], 1)
        shares = self.chooser(self.mean(frames)).float().softmax(-1)
        return Output((shares[..., None] * members).sum(1), members)
