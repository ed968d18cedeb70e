"""A re-creation of FGM (Thomason et al., 2014): a word for each slot of a sentence, on a chain of factors."""

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import Config
from gatepool.models.captioning.pooled import pooled
from gatepool.schema import Schema


class FactorGraph(nn.Module):
    task = "slot-filling"
    pairs: Tensor

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        self._sizes = list(map(len, schema.slots.values()))
        self.classifiers = pooled(schema, config, sum(self._sizes))
        self.register_buffer("pairs", torch.zeros(len(self._sizes) - 1, max(self._sizes), max(self._sizes)))
        """log p(next slot's word | this slot's word)."""

    def forward(self, inputs: dict[str, Frames]) -> list[Tensor]:
        """For each slot, [batch, words] log-probabilities."""
        return [each.log_softmax(-1) for each in self.classifiers(inputs).float().split(self._sizes, -1)]

    def count_pairs(self, words: Tensor) -> None:
        """From the training samples' [samples, slots] words. Each count gains one, so that no tuple is impossible."""
        for slot, (size, following) in enumerate(zip(self._sizes, self._sizes[1:], strict=False)):
            counts = 1 + (words[:, slot] * following + words[:, slot + 1]).bincount(minlength=size * following).view(
                size, -1
            )
            self.pairs[slot, :size, :following] = (counts / counts.sum(1, keepdim=True)).log()


def best_chain(unary: list[Tensor], pairs: Tensor) -> tuple[Tensor, Tensor]:
    """Viterbi's algorithm: [batch, slots] words with the greatest sum of factors, and that sum."""
    totals, earlier = unary[0], []
    for own, table in zip(unary[1:], pairs, strict=True):
        totals, best = (totals[..., None] + table[: totals.shape[1], : own.shape[1]]).max(1)
        totals = totals + own
        earlier.append(best)
    total, last = totals.max(1, keepdim=True)
    words = [last]
    for best in reversed(earlier):
        words.append(best.gather(1, words[-1]))
    return torch.cat(words[::-1], 1), total[:, 0]
