"""Which items meet which captions, and in what tiles."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.models.frames import rows_of, trimmed
from gatepool.parallel import beat
from gatepool_kernels import cross_attention

# Captions and values in a tile. A CPU's stay in its cache, and a GPU's fill it with few launches.
_TILES = {"cpu": (32, 2**21), "cuda": (512, 2**27)}


class Pairs(NamedTuple):
    """[A, B] pairs, in which queries attend to contexts. Each of A meets each of B, or A is 1 and they are matched."""

    queries: Tensor
    """[A, 1 or B, queries, width]"""
    query_lengths: Tensor
    """[A, 1 or B]"""
    contexts: Frames

    @classmethod
    def of(cls, queries: Frames, contexts: Frames, matched: bool) -> Self:
        axis = 0 if matched else 1
        return cls(queries.values.unsqueeze(axis), queries.lengths.unsqueeze(axis), contexts)

    @property
    def query_mask(self) -> Tensor:
        return torch.arange(self.queries.shape[2], device=self.queries.device) < self.query_lengths[..., None]

    def affinity(self, queries: Tensor) -> Tensor:
        """[A, B, queries, contexts]. Queries that all of B share take one matrix product."""
        contexts = self.contexts.values
        if queries.shape[1] == len(contexts):
            return torch.einsum("abqd,bcd->abqc", queries, contexts)
        return torch.einsum("aqd,bcd->abqc", queries[:, 0], contexts)

    def weighted(self, weights: Tensor, values: Tensor) -> Tensor:
        """[A, B, queries, width], from a value for each context."""
        return torch.einsum("abqc,bcd->abqd", weights, values)


class Attention:
    """SCAN's attention within some pairs. The affinities and Gram matrices serve any number of rounds."""

    def __init__(self, pairs: Pairs, sharpness: float) -> None:
        contexts = pairs.contexts
        gram = contexts.values @ contexts.values.mT
        self._arguments = pairs.affinity(pairs.queries), gram, pairs.query_lengths, contexts.lengths, sharpness

    def relevance(self, steering: Tensor | None = None) -> Tensor:
        return cross_attention(*self._arguments, steering=steering)[0]

    def with_weights(self, steering: Tensor | None = None) -> tuple[Tensor, Tensor]:
        relevance, weights = cross_attention(*self._arguments, steering=steering, with_weights=True)
        assert weights is not None
        return relevance, weights


class Scorer(nn.Module):
    couples_pairs = False
    """Whether in training a pair's score depends on the other items, so that all need a gradient."""
    captions_at_once = 256
    """What a rank takes at each of its turns in an evaluation."""

    def forward(self, items: Frames, captions: Frames, matched: bool = False) -> Tensor:
        """[captions, items], or [1, pairs] if each item is matched with the caption at its place."""
        raise NotImplementedError

    def pair_size(self, items: Frames, captions: Frames) -> int:
        """About how many values the largest tensor has for each pair."""
        return max(items.extent, captions.extent) * items.values.shape[-1]

    def all_scores(self, items: Frames, captions: Frames) -> Tensor:
        """[captions, items], in tiles of captions of like length. Ranks with equal shapes make the same calls."""
        at_once, budget = _TILES[items.values.device.type]
        count, at_once = len(items.values), min(at_once, len(captions.values))
        step = (
            count
            if self.couples_pairs and self.training
            else max(1, budget // at_once // self.pair_size(items, captions))
        )

        def across(some: Frames) -> Tensor:
            beat("scoring pairs")
            return torch.cat(
                [self(rows_of(items, slice(start, start + step)), some) for start in range(0, count, step)], 1
            )

        if at_once == len(captions.values):
            return across(captions)
        order = captions.lengths.argsort(stable=True)
        return torch.cat([across(trimmed(rows_of(captions, part))) for part in order.split(at_once)])[order.argsort()]
