"""YouTube-8M's metrics, from each sample's best predictions. Nothing depends on the order of the samples."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from gatepool.schema import NO_LABEL

TOP = 20


class Ranking(NamedTuple):
    """All that the metrics need to know of each sample."""

    scores: Tensor
    """[samples, top], best first. Minus infinity stands for no prediction."""
    classes: Tensor
    """[samples, top]"""
    labels: Tensor
    """[samples, most labels], padded with NO_LABEL."""

    def first(self, count: int) -> "Ranking":
        return Ranking(self.scores[:, :count], self.classes[:, :count], self.labels)

    def shortened(self, top: int = TOP) -> "Ranking":
        """PERR looks as far down as a sample has labels."""
        return self.first(max(top, self.labels.shape[1]))


def rank(scores: Tensor, labels: Tensor, top: int = TOP) -> Ranking:
    """Ties go to the lower class id."""
    kept = max(top, labels.shape[1])
    if kept < scores.shape[1]:  # Far quicker than sorting, but it settles ties as it likes.
        values, classes = scores.topk(kept + 1)
    if kept >= scores.shape[1] or not (values.diff() < 0).all():
        values, classes = scores.sort(dim=1, descending=True, stable=True)
    return Ranking(values[:, :kept].contiguous(), classes[:, :kept].contiguous(), labels)


def classification_metrics(ranking: Ranking, top: int = TOP) -> dict[str, float]:
    ranking = ranking.shortened(max(top, 5))
    scores, classes, labels = (part.numpy(force=True) for part in ranking)
    predicted = scores > -np.inf
    hits = hits_of(ranking)
    counts = (labels != NO_LABEL).sum(1)

    within_count = np.arange(scores.shape[1]) < counts[:, None]
    perr = (hits & within_count & (scores > 0)).sum(1) / np.maximum(counts, 1)

    pooled = predicted & (np.arange(scores.shape[1]) < top)
    scores, classes, pooled_hits = scores[pooled], classes[pooled], hits[pooled]
    positives = np.bincount(labels[labels != NO_LABEL], minlength=classes.max(initial=0) + 1)
    class_sums = precision_sums(scores, pooled_hits, classes, len(positives))
    present = positives > 0

    metrics = {
        "gap": precision_sums(scores, pooled_hits, np.zeros_like(classes), 1)[0] / max(1, counts.sum()),
        "hit_at_1": hits[:, 0].mean(),
        "perr": perr.mean(),
        "map": (class_sums[present] / positives[present]).sum() / max(1, present.sum()),
    }
    if (counts == 1).all():
        metrics |= {"top1": hits[:, 0].mean(), "top5": hits[:, :5].any(1).mean()}
    return {name: float(value) for name, value in metrics.items()}


def hits_of(ranking: Ranking) -> NDArray[np.bool_]:
    """[samples, top]: which predictions are among the sample's labels."""
    ordered, classes = ranking.labels.sort(1).values, ranking.classes.contiguous()
    nearest = torch.searchsorted(ordered, classes).clamp(max=ordered.shape[1] - 1)
    return ((ordered.gather(1, nearest) == classes) & (ranking.scores > -np.inf)).numpy(force=True)


def precision_sums(scores: NDArray[Any], hits: NDArray[Any], groups: NDArray[Any], count: int) -> NDArray[Any]:
    """For each group, ranked by score, the sum of the precisions at its hits.

    Equal scores all take the precision at the last of them, where Google's code shuffles them.
    """
    order = np.lexsort((-scores, groups))
    scores, hits, groups = scores[order], hits[order], groups[order]
    found = np.concatenate([[0], hits.cumsum()])
    tie_ends = np.append(np.flatnonzero((np.diff(scores) != 0) | (np.diff(groups) != 0)) + 1, len(scores))
    places = np.flatnonzero(hits)
    ends, starts = tie_ends[tie_ends.searchsorted(places, side="right")], groups.searchsorted(groups[places])
    return np.bincount(groups[places], (found[ends] - found[starts]) / (ends - starts), count)
