from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gatepool.metrics.classification import rank
from gatepool.metrics.multi_label import multi_label_metrics


def auc(rows):
    shares = [[s[p] > s[n] for p, n in product(np.flatnonzero(y), np.flatnonzero(~y))] for s, y in rows]
    return np.mean([np.mean(each) for each in shares if each])


def f1(chosen, truth):
    return 2 * (chosen & truth).sum() / (chosen.sum() + truth.sum())


@given(st.integers(0, 2**32))
def test_each_metric_follows_its_definition(seed):
    random = np.random.default_rng(seed)
    scores, truth = random.random((12, 5)).astype("f4"), random.random((12, 5)) < 0.4
    truth[:3] = [[False] * 5, [True] * 5, [True] + [False] * 4]
    labels = torch.tensor(np.where(truth, np.arange(5), -1))
    ranks = (scores[:, None] >= scores[:, :, None]).sum(-1)
    rows = list(zip(ranks, truth, strict=True))
    expected = {
        "micro_f1": f1(scores > 0.5, truth),
        "macro_f1": np.mean([f1(s > 0.5, y) for s, y in zip(scores.T, truth.T, strict=True)]),
        "average_precision": np.mean(
            [np.mean([(r[y] <= n).sum() / n for n in r[y]]) for r, y in rows if 0 < y.sum() < 5]
        ),
        "coverage": np.mean([r[y].max() if y.any() else 5 for r, y in rows]) - 1,
        "example_auc": auc(zip(scores, truth, strict=True)),
        "ranking_loss": 1 - auc(zip(scores, truth, strict=True)),
        "macro_auc": auc(zip(scores.T, truth.T, strict=True)),
        "micro_auc": auc([(scores.ravel(), truth.ravel())]),
    }
    assert multi_label_metrics(rank(torch.tensor(scores), labels, 5)) == pytest.approx(expected)


def test_equal_scores_and_unknown_classes_count_against_the_model():
    assert multi_label_metrics(rank(torch.ones(2, 3), torch.tensor([[0], [1]])))["micro_auc"] == 0
    metrics = multi_label_metrics(rank(torch.tensor([[0.9, 0.1]]), torch.tensor([[0, 7]])))
    assert (metrics["micro_f1"], metrics["coverage"]) == (pytest.approx(2 / 3), 2)
