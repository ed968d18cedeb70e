"""PaddleMM's multi-label metrics, and F1. They need every class's score. A tie counts against the model."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatepool.metrics.classification import Ranking
from gatepool.metrics.per_class import USUAL_THRESHOLD
from gatepool.schema import NO_LABEL


def multi_label_metrics(ranking: Ranking) -> dict[str, float]:
    scores, truth = _matrices(ranking)
    hits = _in_order(scores, truth)
    ranks, counts = np.arange(1, truth.shape[1] + 1), truth.sum(1)
    is_mixed = (counts > 0) & (counts < truth.shape[1])
    precisions = (hits * hits.cumsum(1) / ranks).sum(1)[is_mixed] / counts[is_mixed]
    worst = np.where(counts, (hits * ranks).max(1), truth.shape[1])

    chosen = scores > USUAL_THRESHOLD
    doubled, sizes = 2 * (chosen & truth).sum(0), chosen.sum(0) + truth.sum(0)
    metrics = {
        "micro_f1": doubled.sum() / max(1, sizes.sum()),
        "macro_f1": _mean(doubled[sizes > 0] / sizes[sizes > 0]),
        "average_precision": _mean(precisions),
        "coverage": worst.mean() - 1,
        "example_auc": (example_auc := _auc(hits)),
        "ranking_loss": 1 - example_auc,
        "macro_auc": _auc(_in_order(scores.T, truth.T)),
        "micro_auc": _auc(_in_order(scores.reshape(1, -1), truth.reshape(1, -1))),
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


def _in_order(scores: NDArray[Any], truth: NDArray[np.bool_]) -> NDArray[np.bool_]:
    return np.take_along_axis(truth, np.lexsort((truth, -scores)), 1)


def _auc(hits: NDArray[np.bool_]) -> float:
    """The share of (true, false) pairs in the right order, over the rows that have any."""
    pairs = hits.sum(1) * (~hits).sum(1)
    return _mean((hits.cumsum(1) * ~hits).sum(1)[pairs > 0] / pairs[pairs > 0])


def _mean(values: NDArray[Any]) -> float:
    return float(values.sum() / max(1, len(values)))
