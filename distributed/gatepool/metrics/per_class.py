"""Each class by itself: the score from which it counts as predicted, and how well it is."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gatepool.metrics.classification import Ranking, hits_of, precision_sums
from gatepool.schema import NO_LABEL

USUAL_THRESHOLD = 0.5
_FEWEST_LABELS = 10
"""A class with fewer would only learn the accidents of its samples."""


class _Pairs(NamedTuple):
    """Each of a sample's predictions."""

    scores: NDArray[np.float64]
    hits: NDArray[np.bool_]
    classes: NDArray[np.int64]

    def at(self, places: NDArray[Any]) -> "_Pairs":
        return _Pairs(self.scores[places], self.hits[places], self.classes[places])


def fit_thresholds(ranking: Ranking, classes: int) -> list[float]:
    """Each class's gives it the best F1. Rare classes share the one that gives all together the best."""
    pairs, labels = _pairs(ranking), _label_counts(ranking, classes)
    (shared,) = _best_cuts(pairs._replace(classes=0 * pairs.classes), labels.sum(keepdims=True), USUAL_THRESHOLD)
    thresholds: list[float] = np.where(labels >= _FEWEST_LABELS, _best_cuts(pairs, labels, shared), shared).tolist()
    return thresholds


def class_scores(ranking: Ranking, thresholds: list[float], *, one_label: bool) -> dict[str, NDArray[Any]]:
    """With `one_label` a sample's best class is what is predicted, and otherwise each that reaches its threshold."""
    count, ranking = len(thresholds), ranking.shortened()
    pairs, labels = _pairs(ranking), _label_counts(ranking, count)
    said = _pairs(ranking.first(1)) if one_label else pairs.at(pairs.scores >= np.take(thresholds, pairs.classes))
    right, predicted = np.bincount(said.classes, said.hits, count), np.bincount(said.classes, minlength=count)
    return {
        "labels": labels,
        "predicted": predicted,
        "average_precision": precision_sums(*pairs, count) / np.maximum(labels, 1),
        "precision": right / np.maximum(predicted, 1),
        "recall": right / np.maximum(labels, 1),
        "f1": 2 * right / np.maximum(labels + predicted, 1),
    }


def _pairs(ranking: Ranking) -> _Pairs:
    scores, classes = ranking.scores.double().numpy(), ranking.classes.numpy()
    return _Pairs(scores, hits_of(ranking), classes).at(scores > -np.inf)


def _label_counts(ranking: Ranking, classes: int) -> NDArray[np.int64]:
    return np.bincount(ranking.labels[ranking.labels != NO_LABEL].numpy(), minlength=classes)[:classes]


def _best_cuts(pairs: _Pairs, labels: NDArray[np.int64], otherwise: float) -> NDArray[np.float64]:
    """For each class that has a hit, halfway between the last score to accept and the next, or else 0."""
    scores, hits, classes = pairs.at(np.lexsort((-pairs.scores, pairs.classes)))
    starts, found = classes.searchsorted(classes), np.concatenate([[0], hits.cumsum()])
    f1 = 2 * (found[1:] - found[starts]) / (np.arange(1, len(hits) + 1) - starts + labels[classes])
    is_last = np.diff(classes, append=-1) != 0
    following = np.where(is_last, 0, np.roll(scores, -1))
    (cuts,) = np.nonzero((is_last | (following < scores)) & (f1 > 0))
    cuts = cuts[np.lexsort((-f1[cuts], classes[cuts]))]
    best = cuts[np.unique(classes[cuts], return_index=True)[1]]
    thresholds = np.full(len(labels), otherwise)
    thresholds[classes[best]] = (scores[best] + following[best]) / 2
    return thresholds
