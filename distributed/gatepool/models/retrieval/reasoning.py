"""SGRAF (Diao et al., 2021): scores from vectors of similarity. Element 0 of each sequence is its global vector."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Frames, mean
from gatepool.config import ModelConfig
from gatepool.models.frames import softmax_over, unit, with_first, without_first
from gatepool.models.norm import BatchNorm
from gatepool.models.retrieval.pairs import Attention, Pairs, Scorer
from gatepool.parallel import sum_over_ranks, world_size

_GRAPH_STEPS = 3
_MOMENTUM_EACH_CAPTION, _EPS = 0.002, 1e-5


def xavier_linear(before: int, after: int) -> nn.Linear:
    layer = nn.Linear(before, after)
    nn.init.xavier_uniform_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class GlobalVector(nn.Module):
    """Puts the elements' sum, weighted by attention from their mean, in front of them."""

    def __init__(self, config: ModelConfig, normed: bool) -> None:
        super().__init__()
        self.of_each, self.of_mean = (xavier_linear(config.width, config.width) for _ in range(2))
        self.norms = nn.ModuleList(BatchNorm(config.width, config) for _ in range(2 * normed))
        self.dropout, self.scorer = nn.Dropout(config.dropout), xavier_linear(config.width, 1)

    def forward(self, frames: Frames) -> Frames:
        each, whole = self.of_each(frames.values), self.of_mean(mean(frames))[:, None]
        if self.norms:
            each, whole = self.norms[0](each, frames.lengths), self.norms[1](whole, frames.lengths.clamp(max=1))
        scores = self.scorer(self.dropout(each.tanh()) * self.dropout(whole.tanh()))
        weights = softmax_over(scores, frames.mask[..., None])
        return with_first(unit((weights * frames.dense()).sum(1)), frames)


class _Similarities(Scorer):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        self._sharpness = config.sharpness
        self.of_words, self.of_whole = (xavier_linear(config.width, config.similarity_width) for _ in range(2))
        self.head = xavier_linear(config.similarity_width, 1)

    def forward(self, items: Frames, captions: Frames, matched: bool = False) -> Tensor:
        pairs, whole = (
            Pairs.of(without_first(captions), without_first(items), matched),
            Pairs.of(captions, items, matched),
        )
        _, weights = Attention(pairs, self._sharpness).with_weights()
        gaps = unit(pairs.weighted(weights, pairs.contexts.values)) - pairs.queries
        whole_gap = whole.queries[:, :, :1] - items.values[:, :1]
        nodes = unit(torch.cat([self.of_whole(whole_gap * whole_gap), self.of_words(gaps * gaps)], 2))
        scores: Tensor = self.head(self.read(nodes, whole.query_mask))[..., 0].float().sigmoid()
        return scores

    def read(self, nodes: Tensor, real: Tensor) -> Tensor:
        """[A, B, nodes, width] to [A, B, width]."""
        raise NotImplementedError


class GraphReasoning(_Similarities):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.queries, self.keys, self.updates = (
            nn.ModuleList(xavier_linear(config.similarity_width, config.similarity_width) for _ in range(_GRAPH_STEPS))
            for _ in range(3)
        )

    def read(self, nodes: Tensor, real: Tensor) -> Tensor:
        for step, (query, key, update) in enumerate(zip(self.queries, self.keys, self.updates, strict=True), 1):
            asking = nodes[:, :, :1] if step == _GRAPH_STEPS else nodes  # Only the global node is read in the end.
            mixed = F.scaled_dot_product_attention(query(asking), key(nodes), nodes, real[:, :, None], scale=1)
            nodes = update(mixed).relu()
        return nodes[:, :, 0]


class AttentionFiltration(_Similarities):
    """In training, the nodes' scores are standardised for each caption over all the items, as in the authors' loop."""

    couples_pairs = True
    moments: Tensor

    def __init__(self, config: ModelConfig) -> None:
        super().__init__(config)
        self.scorer = xavier_linear(config.similarity_width, 1)
        self.scale, self.shift = nn.Parameter(torch.ones(1)), nn.Parameter(torch.zeros(1))
        self.register_buffer("moments", torch.tensor([0.0, 1.0]))

    def read(self, nodes: Tensor, real: Tensor) -> Tensor:
        scores, (centre, variance) = self.scorer(nodes)[..., 0].float(), self.moments
        if self.training:
            shares = real / real.expand(scores.shape).sum((1, 2), keepdim=True)
            centre = (scores * shares).sum((1, 2), keepdim=True)
            variance = ((scores - centre).square() * shares).sum((1, 2), keepdim=True)
            seen = sum_over_ranks(torch.stack([centre.mean(), variance.mean()]).detach()) / world_size()
            momentum = 1 - (1 - _MOMENTUM_EACH_CAPTION) ** (len(scores) * world_size())
            self.moments.lerp_(seen.where(seen.isfinite(), self.moments), momentum)
        weights = ((scores - centre) * (variance + _EPS).rsqrt() * self.scale + self.shift).sigmoid() * real
        # The authors also divide by the weights' sum, which the norm undoes.
        return unit((weights[..., None] * nodes).sum(2))
