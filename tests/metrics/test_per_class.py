import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gatepool.metrics.classification import rank
from gatepool.metrics.per_class import class_scores, fit_thresholds


def f1(said, truth):
    return 2 * (said & truth).sum() / max(1, said.sum() + truth.sum())


@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(1, 5))
def test_no_other_threshold_has_a_better_f1(seed, samples, classes):
    random = np.random.default_rng(seed)
    truth = random.random((samples, classes)) < random.random(classes)
    scores = (random.random(truth.shape) + truth / 2).round(1) / 2  # With ties.
    ranking = rank(torch.tensor(scores), torch.tensor(np.where(truth, np.arange(classes), -1)))
    thresholds = fit_thresholds(ranking, classes)
    table = class_scores(ranking, thresholds, one_label=False)
    for number, (own, right, threshold) in enumerate(zip(scores.T, truth.T, thresholds, strict=True)):
        assert table["f1"][number] == pytest.approx(f1(own >= threshold, right))
        if right.sum() >= 10:
            assert f1(own >= threshold, right) == pytest.approx(max(f1(own >= cut, right) for cut in own))
        elif truth.any():
            assert f1(scores >= threshold, truth) == pytest.approx(max(f1(scores >= cut, truth) for cut in scores.flat))


def test_with_one_label_the_best_class_is_what_is_predicted():
    ranking = rank(torch.tensor([[0.9, 0.8], [0.3, 0.2], [0.1, 0.4]]), torch.tensor([[0], [1], [1]]))
    table = class_scores(ranking, [0.5, 0.5], one_label=True)
    assert (table["precision"].tolist(), table["recall"].tolist()) == ([0.5, 1], [1, 0.5])
    assert table["average_precision"] == pytest.approx([1, (1 / 2 + 2 / 3) / 2])
