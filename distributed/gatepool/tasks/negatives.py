"""Losses that set each pair against wrong ones from the global batch.

A rank's loss is the mean over its own pairs, so the average of the ranks' gradients is one process's gradient.
"""

from typing import NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from gatepool.batch import Frames
from gatepool.models.frames import rows_of, trimmed
from gatepool.models.retrieval.pairs import Scorer
from gatepool.parallel import max_over_ranks, rank, rows_of_all_ranks, world_size


class GlobalBatch(NamedTuple):
    items: Frames
    captions: Frames
    wrong: Tensor
    """[batch, batch]: false where two places hold the same sample, whose captions are both right."""
    own: Tensor
    """This rank's places."""

    @classmethod
    def of(cls, items: Frames, captions: Frames, rows: Tensor) -> Self:
        own = torch.arange(rank() * len(rows), (rank() + 1) * len(rows), device=rows.device)
        rows = rows_of_all_ranks(rows)
        return cls(_of_all_ranks(items), _of_all_ranks(captions), rows[:, None] != rows, own)

    def all_scores(self, scorer: Scorer) -> Tensor:
        """[captions, items]. Each rank scores its own captions."""
        own = self.captions if world_size() == 1 else rows_of(self.captions, self.own)
        return rows_of_all_ranks(scorer.all_scores(self.items, own))

    def chosen_scores(
        self, scorer: Scorer, wrong_items: list[Tensor], wrong_captions: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        """[1 + choices, own pairs], the true pairs first, and which of the choices are in fact wrong."""
        items = torch.cat([self.own, *wrong_items, *[self.own] * len(wrong_captions)])
        captions = torch.cat([self.own, *[self.own] * len(wrong_items), *wrong_captions])
        scores = scorer(rows_of(self.items, items), rows_of(self.captions, captions), matched=True)
        return scores.view(-1, len(self.own)), self.wrong[captions, items].view(-1, len(self.own))[1:]


def hardest_negatives(scorer: Scorer, batch: GlobalBatch, margin: float) -> Tensor:
    """The hinge touches three scores for each pair. So all are found without a gradient, and only those with one."""
    if scorer.couples_pairs:
        return _violations(scorer, batch, margin).amax(-1).sum(0).mean()
    with torch.no_grad():
        negatives = batch.all_scores(scorer).masked_fill(~batch.wrong, -torch.inf)
    scores, wrong = batch.chosen_scores(scorer, [negatives[batch.own].argmax(1)], [negatives[:, batch.own].argmax(0)])
    return ((margin + scores[1:] - scores[0]).relu() * wrong).sum(0).mean()


def all_negatives(scorer: Scorer, batch: GlobalBatch, margin: float) -> Tensor:
    return _violations(scorer, batch, margin).sum((0, 2)).mean()


def four_way_choice(scorer: Scorer, batch: GlobalBatch) -> Tensor:
    """The true pair among a wrong caption, a wrong item, and the wrong item that looks most like the true one."""
    wrong, count = batch.wrong[batch.own], len(batch.wrong)
    ahead = (torch.arange(count, device=wrong.device) - batch.own[:, None]) % count  # The batch's order is random.
    looks = F.normalize(batch.items.values[:, 0].detach().float(), dim=-1)
    alike = (looks[batch.own] @ looks.T).masked_fill(~wrong, -torch.inf).argmax(1)
    following = ahead.masked_fill(~wrong, count).argmin(1)
    scores, are_wrong = batch.chosen_scores(scorer, [following, alike], [following])
    logits = torch.cat([scores[:1], scores[1:].masked_fill(~are_wrong, -torch.inf)])
    return -logits.log_softmax(0)[0].mean()


def _violations(scorer: Scorer, batch: GlobalBatch, margin: float) -> Tensor:
    """[2, own pairs, batch]: by wrong items, and by wrong captions."""
    scores, own = batch.all_scores(scorer), batch.own
    return (margin + torch.stack([scores[own], scores.T[own]]) - scores[own, own, None]).relu() * batch.wrong[own]


def _of_all_ranks(frames: Frames) -> Frames:
    if world_size() == 1:
        return frames
    frames = trimmed(frames, int(max_over_ranks(frames.lengths.max())))
    return Frames(rows_of_all_ranks(frames.values), rows_of_all_ranks(frames.lengths))
