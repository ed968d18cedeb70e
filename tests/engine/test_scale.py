import pytest
import torch

from benchmarks.index_scale import SHARDS, start_up
from benchmarks.traffic import bytes_sent, zero_1_bytes


@pytest.mark.skipif(torch.cuda.is_available(), reason="the count is the same, and is made on a CPU")
def test_the_split_projection_sends_a_fraction_of_what_zero_1_does():
    zero_1, ours = min(zero_1_bytes().values()), bytes_sent(8, [80, 256])
    assert zero_1 / sum(ours[256].values()) >= 2.5
    assert zero_1 / sum(ours[80].values()) >= 5
    assert ours[80]["within_node"] > 2 * 7 / 8 * 80 * 278_528 * 2


def test_a_rank_holds_far_less_than_an_index_of_four_million_samples():
    tenth, whole = start_up(SHARDS // 10), start_up(SHARDS)
    assert whole["samples"] > 4_000_000
    assert whole["held_mb"] < 100
    assert whole["peak_mb"] < whole["index_mb"]
    assert whole["peak_mb"] / tenth["peak_mb"] <= 1.05 * whole["index_mb"] / tenth["index_mb"]
