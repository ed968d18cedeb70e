"""A model of your own: attention over the frames of each modality. From this folder:

gatepool train own_model.yaml data=data out=run
gatepool tune own_model.yaml data=data out=search --trials 2
gatepool launch local --procs 2 -- train own_model.yaml data=data out=wide-run
"""

import torch
from torch import nn

from gatepool.models.inputs import Inputs
from gatepool.models.output import Output


class AttentionPooling(nn.Module):
    def __init__(self, schema, config):
        super().__init__()
        self.inputs = Inputs(schema, config)  # Encodes raw pictures, sound and text, and passes features through.
        widths, hidden = self.inputs.widths.values(), config.model.options["hidden"]
        self.scorers = nn.ModuleList(nn.Linear(width, 1) for width in widths)
        self.layers = nn.Sequential(nn.Linear(sum(widths), hidden), nn.ReLU(), nn.Linear(hidden, schema.outputs))

    def forward(self, inputs):
        pooled = []
        for frames, scorer in zip(self.inputs(inputs).values(), self.scorers, strict=True):
            values = frames.dense()  # Zeros past each length, so a modality that is absent pools to zeros.
            weights = scorer(values).masked_fill(~frames.mask[..., None], -1e4).softmax(1)
            pooled.append((weights * values).sum(1))
        return Output(self.layers(torch.cat(pooled, 1)))
