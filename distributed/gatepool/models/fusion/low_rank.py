"""Low-rank multimodal fusion (Liu et al., 2018): a linear map of the outer product, which is never formed."""

from functools import reduce
from operator import mul

import torch
import torch.nn.functional as F
from torch import nn

from gatepool.batch import Frames
from gatepool.config import Config
from gatepool.models.fusion.towers import Towers
from gatepool.models.output import Output, output_layer
from gatepool.schema import Schema


class LowRankFusion(nn.Module):
    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        width, rank, modalities = config.model.width, config.model.rank, len(schema.modalities)
        self.towers = Towers(schema, config)
        # Each term starts near 1. From the authors' small start, a product over many modalities has no gradient.
        factors = torch.randn(modalities, rank, 1 + width, schema.outputs) / (width * modalities) ** 0.5
        factors[:, :, 0] = 1
        self.factors = nn.Parameter(factors)
        self.rank_weights = nn.Parameter(torch.randn(rank) / rank**0.5)
        self.bias = nn.Parameter(output_layer(1, schema).bias.detach() - self.rank_weights.detach().sum())

    def forward(self, inputs: dict[str, Frames]) -> Output:
        vectors, _ = self.towers(inputs)
        with torch.autocast(vectors.device.type, enabled=False):
            # The constant carries the terms of fewer modalities, and is all that an absent one leaves.
            extended = F.pad(vectors.to(self.factors.dtype), (1, 0), value=1)
            terms = torch.einsum("bmd,mrdo->mbro", extended, self.factors)
            return Output(torch.einsum("bro,r->bo", reduce(mul, terms), self.rank_weights) + self.bias)
