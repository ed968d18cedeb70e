"""A set's elements to one vector, and each modality's share in it."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.models.frames import softmax_over


class SetPooling(nn.Module):
    """An empty set gives zeros, and no modality has a share in it."""

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self._kind, hidden = kind, max(1, width // 2)
        if kind == "attention":
            self.scorer = nn.Sequential(nn.Linear(width, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False))

    def forward(self, elements: Tensor, present: Tensor, counts: list[int]) -> tuple[Tensor, Tensor]:
        """`counts` are the modalities' lengths along axis 1. Gives [batch, width], and [batch, modalities] shares."""
        elements, absent = elements.float(), ~present[..., None]
        if self._kind in ("max", "min"):
            sign = 1 if self._kind == "max" else -1
            signed = (sign * elements).masked_fill(absent, -math.inf)
            best = torch.stack([part.amax(1) for part in signed.split(counts, 1)], 1)
            extreme = best.amax(1, keepdim=True)
            wins = (best == extreme) & (best > -math.inf)  # A tie is shared.
            return (sign * extreme[:, 0]).masked_fill(absent.all(1), 0), _shares(wins.float())

        weights = present[..., None].float()
        if self._kind == "mean":
            weights = F.normalize(weights, p=1, dim=1)
        elif self._kind == "attention":
            weights = softmax_over(self.scorer(elements), ~absent)
        terms = torch.stack([part.sum(1) for part in (weights * elements).split(counts, 1)], 1)
        return terms.sum(1), _shares(terms.detach().abs())


def _shares(amounts: Tensor) -> Tensor:
    """From [batch, modalities, width]: each modality's share of a coordinate, averaged over the coordinates."""
    return F.normalize(amounts, p=1, dim=1).mean(-1)
