"""Scores from cosines: VSE++ (Faghri et al., 2018), SCAN (Lee et al., 2018) and IMRAM (Chen et al., 2020)."""

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import ModelConfig
from gatepool.models.retrieval.pairs import Attention, Pairs, Scorer


class Cosine(Scorer):
    def forward(self, items: Frames, captions: Frames, matched: bool = False) -> Tensor:
        pairs = Pairs.of(captions, items, matched)
        with torch.autocast(items.values.device.type, enabled=False):
            return pairs.affinity(pairs.queries)[..., 0, 0]

    def pair_size(self, items: Frames, captions: Frames) -> int:
        return 1


class _Directed(Scorer):
    """Words attend to regions (`t2i`), regions to words (`i2t`), or the two scores are added."""

    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self.config, self.directions = config, ["t2i", "i2t"] if config.direction == "both" else [config.direction]

    def forward(self, items: Frames, captions: Frames, matched: bool = False) -> Tensor:
        scores = []
        for direction in self.directions:
            pairs = Pairs.of(captions, items, matched) if direction == "t2i" else Pairs.of(items, captions, matched)
            own = self.one_way(pairs, direction)
            scores.append(own if matched or direction == "t2i" else own.T)
        return sum(scores[1:], scores[0])

    def one_way(self, pairs: Pairs, direction: str) -> Tensor:
        raise NotImplementedError


class StackedAttention(_Directed):
    def one_way(self, pairs: Pairs, direction: str) -> Tensor:
        relevance, kind = Attention(pairs, self.config.sharpness).relevance(), self.config.aggregation
        if kind in ("mean", "sum"):
            return relevance.sum(-1) / (pairs.query_lengths.clamp(min=1) if kind == "mean" else 1)
        real = pairs.query_mask
        real[..., 0] = True  # So that an item with no frames scores 0.
        relevance, sharpness = relevance.masked_fill(~real, -torch.inf), self.config.aggregation_sharpness
        return relevance.amax(-1) if kind == "max" else (sharpness * relevance).logsumexp(-1) / sharpness

    def pair_size(self, items: Frames, captions: Frames) -> int:
        return items.extent * captions.extent


class _Memory(nn.Module):
    """The gate's and the candidate's weights, split so that contexts are projected once and not for each pair."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_queries, self.of_contexts = nn.Linear(width, 2 * width), nn.Linear(width, 2 * width, bias=False)


class IterativeAttention(_Directed):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.memories = nn.ModuleDict(
            {each: _Memory(config.width) for each in self.directions if config.iterations > 1}
        )

    def one_way(self, pairs: Pairs, direction: str) -> Tensor:
        attention, queries, steering, rounds = Attention(pairs, self.config.sharpness), pairs.queries, None, []
        if self.memories:
            memory = self.memories[direction]
            assert isinstance(memory, _Memory)
            projected = memory.of_contexts(pairs.contexts.values)
            for _ in range(self.config.iterations - 1):
                relevance, weights = attention.with_weights(steering)
                gate, candidate = pairs.weighted(weights, projected).add_(memory.of_queries(queries)).chunk(2, -1)
                queries = candidate.tanh().lerp(queries.to(gate.dtype), gate.sigmoid())
                steering = pairs.affinity(queries)
                rounds.append(relevance)
        return sum(rounds, attention.relevance(steering)).sum(-1) / pairs.query_lengths.clamp(min=1)
