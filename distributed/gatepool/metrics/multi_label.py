"""PaddleMM's multi-label metrics, and F1. They need every class's score. A tie counts against the model."""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gatepool.metrics.classification import Ranking
from gatepool.metrics.per_class import USUAL_THRESHOLD
from gatepool.schema import NO_LABEL


class _Hits(NamedTuple):
    """Where the true entries stand when each row is ranked."""

    rows: NDArray[np.int64]
    places: NDArray[np.int64]
    counts: NDArray[np.int64]
    width: int

    @classmethod
    def of(cls, scores: NDArray[np.float32], truth: NDArray[np.bool_]) -> Self:
        # One plain sort does it: the spare last bit of a double marks a true entry, and puts it behind its ties.
        keys = np.negative(scores, dtype=np.float64, order="C")
        keys.clip(max=np.finfo(np.float32).max, out=keys)
        keys[truth] = np.nextafter(keys[truth], np.inf)
        keys.sort()
        rows, places = np.nonzero(keys.view(np.int64).astype(np.uint8) & 1)
        return cls(rows, places, np.bincount(rows, minlength=len(keys)), keys.shape[1])

    @property
    def hits_before(self) -> NDArray[np.int64]:
        return np.arange(len(self.rows)) - self.rows.searchsorted(self.rows)

    def sums(self, values: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(self.rows, values, len(self.counts))

    def auc(self) -> float:
        """The share of (true, false) pairs in the right order, over the rows that have any."""
        pairs = self.counts * (self.width - self.counts)
        return _mean(1 - self.sums(self.places - self.hits_before)[pairs > 0] / pairs[pairs > 0])


def multi_label_metrics(ranking: Ranking) -> dict[str, float]:
    scores, truth = _matrices(ranking)
    hits, classes = _Hits.of(scores, truth), truth.shape[1]
    is_mixed = (hits.counts > 0) & (hits.counts < classes)
    precisions = hits.sums((hits.hits_before + 1) / (hits.places + 1))[is_mixed] / hits.counts[is_mixed]
    worst = np.full(len(truth), classes - 1)
    worst[hits.counts > 0] = hits.places[hits.counts.cumsum()[hits.counts > 0] - 1]

    chosen = scores > USUAL_THRESHOLD
    doubled, sizes = 2 * (chosen & truth).sum(0), chosen.sum(0) + truth.sum(0)
    metrics = {
        "micro_f1": doubled.sum() / max(1, sizes.sum()),
        "macro_f1": _mean(doubled[sizes > 0] / sizes[sizes > 0]),
        "average_precision": _mean(precisions),
        "coverage": worst.mean(),
        "example_auc": (example_auc := hits.auc()),
        "ranking_loss": 1 - example_auc,
        "macro_auc": _Hits.of(scores.T, truth.T).auc(),
        "micro_auc": _Hits.of(scores.reshape(1, -1), truth.reshape(1, -1)).auc(),
    }
    return {name: float(value) for name, value in metrics.items()}


def _matrices(ranking: Ranking) -> tuple[NDArray[Any], NDArray[np.bool_]]:
    """Scores and truth by class. Classes that the model lacks come last, if they occur."""
    ordered, classes, labels = (part.numpy(force=True) for part in ranking)
    known = classes.shape[1]
    lacking = np.unique(labels[labels >= known])
    scores = np.full((len(labels), known + len(lacking)), -np.inf, np.float32)
    np.put_along_axis(scores, classes, ordered, 1)
    truth = np.zeros(scores.shape, bool)
    rows, places = np.nonzero(labels != NO_LABEL)
    found = labels[rows, places]
    truth[rows, np.where(found < known, found, known + lacking.searchsorted(found))] = True
    return scores, truth


def _mean(values: NDArray[Any]) -> float:
    return float(values.sum() / max(1, len(values)))
