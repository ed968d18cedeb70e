import tracemalloc

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gatepool.data.order import SampleOrder, draws
from gatepool.data.splits import group_hash, held_out

orders = st.tuples(st.integers(1, 300), st.integers(0, 2**40), st.integers(1, 9), st.integers(1, 5))


@given(orders, st.integers(0, 3))
def test_every_epoch_holds_every_sample_once(order, epoch):
    count = order[0]
    assert sorted(SampleOrder(*order).take(epoch * count, count)) == list(range(count))


@given(orders, st.integers(0, 1000), st.lists(st.integers(1, 90), min_size=1, max_size=6))
def test_the_order_does_not_depend_on_how_it_is_cut(order, start, sizes):
    starts = start + np.cumsum([0, *sizes[:-1]])
    parts = [SampleOrder(*order).take(int(first), size) for first, size in zip(starts, sizes, strict=True)]
    assert np.array_equal(np.concatenate(parts), SampleOrder(*order).take(start, sum(sizes)))


@given(st.integers(0, 2**60), st.integers(0, 10**9), st.integers(1, 7), st.integers(1, 9))
def test_a_position_draws_the_same_numbers_in_any_batch(seed, position, before, each):
    assert np.array_equal(
        draws(seed, 1, position, before + 2, each)[before:], draws(seed, 1, position + before, 2, each)
    )


def test_seeds_and_epochs_shuffle_differently():
    first, second, other = SampleOrder(500, 0).take(0, 500), SampleOrder(500, 0).take(500, 500), SampleOrder(500, 1)
    assert (first == second).mean() < 0.05
    assert (first == other.take(0, 500)).mean() < 0.05


def test_a_batch_of_a_huge_dataset_comes_from_all_over_it_in_little_memory():
    tracemalloc.start()
    batch = SampleOrder(4_000_000, 0).take(3_000_000, 256)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(set(batch // 400_000)) == 10
    assert peak < 8 * 2**20


@given(st.lists(st.integers(0, 30), min_size=1, max_size=200))
def test_holding_out_keeps_groups_whole_and_leaves_some_to_train_on(numbers):
    groups = np.array([group_hash(str(number)) for number in numbers], np.uint64)
    marked = held_out(groups, lambda: np.full((len(groups), 1), -1))
    assert not set(groups[marked]) & set(groups[~marked])
    assert not marked.all()
    assert marked.any() == (len(set(numbers)) > 1)


@given(st.integers(0, 10**6))
def test_a_group_with_much_of_a_class_is_not_held_out(seed):
    sizes = np.array([19, 6, 21, 4, 13, 8, 4])
    groups = np.array([group_hash(f"{seed}-{number}") for number in range(7)], np.uint64).repeat(sizes)
    marked = held_out(groups, lambda: np.array([0, 0, 1, 1, 2, 2, 2]).repeat(sizes)[:, None])
    assert marked.sum() >= 8
    assert sizes.repeat(sizes)[marked].max() <= 8
