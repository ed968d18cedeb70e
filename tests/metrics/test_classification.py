import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gatepool.metrics.classification import classification_metrics, rank

SCORES = [[0.9, 0.8, 0.1, 0.3], [0.7, 0.2, 0.6, 0.4], [0.85, 0.05, 0.5, 0.15]]
LABELS = [[0, 2], [2], []]


def metrics(scores, labels, top=20):
    width = max(1, *map(len, labels))
    padded = torch.tensor([[*row, *[-1] * (width - len(row))] for row in labels])
    return classification_metrics(rank(torch.as_tensor(scores), padded, top), top)


def test_googles_test_vector():
    two, twenty = metrics(SCORES, LABELS, top=2), metrics(SCORES, LABELS)
    assert two == pytest.approx({"gap": 7 / 15, "map": 0.75, "hit_at_1": 1 / 3, "perr": 1 / 6})
    assert (twenty["gap"], twenty["map"]) == pytest.approx((0.557576, (1 + 0.833333) / 2), abs=1e-6)
    assert metrics(SCORES[:2], LABELS[:2], top=2)["gap"] == pytest.approx(0.5)


def average_precision(entries, positives):
    hits = [hit for _, hit in sorted(entries, reverse=True)]
    return sum(sum(hits[: place + 1]) / (place + 1) for place, hit in enumerate(hits) if hit) / positives


@given(st.integers(0, 2**32), st.integers(1, 12), st.integers(2, 30))
def test_metrics_equal_their_definitions(seed, samples, classes):
    random = np.random.default_rng(seed)
    scores = random.random((samples, classes))
    labels = [random.permutation(classes)[: random.integers(n == 0, classes)].tolist() for n in range(samples)]
    best = np.argsort(-scores)
    kept = [(c, scores[n, c], c in labels[n]) for n in range(samples) for c in best[n, :20]]
    every = [label for row in labels for label in row]
    expected = {
        "gap": average_precision([entry[1:] for entry in kept], len(every)),
        "map": np.mean([average_precision([e[1:] for e in kept if e[0] == c], every.count(c)) for c in set(every)]),
        "hit_at_1": np.mean([best[n, 0] in labels[n] for n in range(samples)]),
        "perr": np.mean([len({*best[n, : len(row)]} & {*row}) / max(1, len(row)) for n, row in enumerate(labels)]),
    }
    found = metrics(scores, labels)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


@given(st.integers(0, 2**32))
def test_ties_do_not_make_the_order_of_samples_matter(seed):
    random = np.random.default_rng(seed)
    scores, labels, order = random.random((9, 5)).round(1), random.integers(5, size=(9, 1)), random.permutation(9)
    assert metrics(scores[order], labels[order].tolist()) == pytest.approx(metrics(scores, labels.tolist()))


def test_a_constant_model_scores_chance():
    assert metrics(torch.ones(8, 4), [[n % 4] for n in range(8)])["gap"] == pytest.approx(0.25)


def test_top_k_is_for_single_label_data():
    scores = torch.arange(7.0, 0, -1).expand(3, 7)
    found = metrics(scores, [[0], [4], [5]])
    assert (found["top1"], found["top5"]) == pytest.approx((1 / 3, 2 / 3))
    assert "top1" not in metrics(scores, [[0], [4], [5, 6]])


def test_a_class_that_the_model_lacks_is_a_miss():
    found = metrics([[0.9, -np.inf], [0.8, -np.inf], [0.1, -np.inf]], [[0], [1], [7]])
    assert (found["gap"], found["top5"], found["map"]) == pytest.approx((1 / 3, 1 / 3, 1 / 3))
