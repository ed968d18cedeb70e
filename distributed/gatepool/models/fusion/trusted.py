"""Trusted multi-view classification (Han et al., 2021): each modality gives evidence, joined by Dempster's rule."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Frames, mean
from gatepool.config import Config
from gatepool.models.fusion.towers import presence
from gatepool.models.inputs import Inputs, slot
from gatepool.models.output import Output
from gatepool.parallel import max_over_ranks
from gatepool.schema import Schema


class MinMax(nn.Module):
    """Scales each value by the range that it has had in training."""

    extremes: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("extremes", torch.full((2, width), -math.inf))
        """The greatest of x and of -x."""

    def forward(self, x: Tensor, present: Tensor) -> Tensor:
        if self.training:
            both = torch.stack([x, -x]).detach()
            seen = both.masked_fill(~(present[:, None] & both.isfinite()), -math.inf).amax(1)
            self.extremes.copy_(torch.maximum(self.extremes, max_over_ranks(seen)))
        high, minus_low = self.extremes.nan_to_num(neginf=0)
        span = high + minus_low
        scaled: Tensor = (x + minus_low) / span.masked_fill(span == 0, 1)
        return scaled


class TrustedFusion(nn.Module):
    task = "evidential"

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        self.inputs = Inputs(schema, config)
        widths = self.inputs.widths
        self.scalers = nn.ModuleDict({slot(name): MinMax(width) for name, width in widths.items()})
        self.evidence = nn.ModuleDict({slot(name): nn.Linear(width, schema.outputs) for name, width in widths.items()})

    def forward(self, inputs: dict[str, Frames]) -> Output:
        """The logits and the members are the logarithms of Dirichlet parameters."""
        frames = self.inputs(inputs)
        present = presence(frames)
        scores = [
            self.evidence[slot(name)](self.scalers[slot(name)](mean(each), each.lengths > 0))
            for name, each in frames.items()
        ]
        evidence = F.softplus(torch.stack(scores, 1).float()) * present[..., None]
        classes = evidence.shape[-1]
        # Folding Dempster's rule over the views comes to this, with no division by the lack of conflict.
        joined = classes * (evidence / classes).log1p().sum(1).expm1()
        details = {"uncertainty": classes / (joined + 1).sum(-1)}
        for name, own in zip(frames, evidence.unbind(1), strict=True):
            details[f"uncertainty_of.{name}"] = classes / (own + 1).sum(-1)
        return Output(joined.log1p(), evidence.log1p(), present, details)
