import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gatepool.metrics.retrieval import retrieval_metrics


@given(st.lists(st.integers(1, 4), min_size=1, max_size=14), st.integers(2, 30), st.integers(0, 99))
def test_ranks_are_those_of_a_sort_that_puts_the_right_answer_last_among_equals(counts, levels, seed):
    owners = np.repeat(np.arange(len(counts)), counts)
    scores = np.random.default_rng(seed).integers(levels, size=(len(owners), len(counts)))

    def place(values, right):
        return [each for _, each in sorted(zip(-values, right, strict=True))].index(True)

    ranks = {
        "i2t": np.array([place(column, owners == item) for item, column in enumerate(scores.T)]),
        "t2i": np.array(
            [place(row, np.arange(len(counts)) == owner) for row, owner in zip(scores, owners, strict=True)]
        ),
    }
    expected = {f"{way}_r{depth}": 100 * np.mean(own < depth) for way, own in ranks.items() for depth in (1, 5, 10)}
    expected["rsum"] = sum(expected.values())
    for way, own in ranks.items():
        expected |= {f"{way}_medr": np.floor(np.median(own)) + 1, f"{way}_meanr": own.mean() + 1}
    assert retrieval_metrics(torch.tensor(scores).float(), torch.tensor(owners)) == pytest.approx(expected)


@pytest.mark.parametrize("value", [0.3, torch.nan, torch.inf, -torch.inf])
def test_scores_that_are_all_alike_recall_nothing(value):
    assert retrieval_metrics(torch.full((40, 20), value), torch.arange(40) // 2)["rsum"] == 0


def test_cocos_folds_are_blocks_of_a_thousand_in_order():
    scores, items = torch.eye(5000), torch.arange(5000)
    scores[items, (items + 1000) % 5000] = 2
    scores[0, 1] = 2
    metrics = retrieval_metrics(scores, items)
    assert (metrics["t2i_r1"], metrics["t2i_r1_1k"], metrics["rsum_1k"]) == pytest.approx((0, 99.98, 599.96))
