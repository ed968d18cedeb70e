"""`batch_norm`, and what the operations share through it: accurate, guarded and synchronised statistics."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from gatepool_kernels import use_backend
from tests.kernels.cases import DTYPES, assert_close, features_case, gate_case, netvlad_case, norm_case

BACKENDS = ["triton", "reference"]
PER_SAMPLE = {"frames", "lengths", "picks", "scales", "values", "logits", "x"}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("relu", [True, False])
def test_matches_float64(device, backend, dtype, training, relu):
    case = norm_case((4, 70, 37), [70, 0, 33, 1], dtype, relu=relu, training=training)
    results, padding = case.check(device, dtype, backend=backend), case.tensors["x"].isnan()
    assert results["out"].dtype == dtype
    assert not results["out"][padding].any()
    assert not results["d_x"][padding].any()


@pytest.mark.usefixtures("run_lengths")
@pytest.mark.parametrize(
    ("shape", "lengths"),
    [
        ((2, 700, 4), [700, 301]),
        ((5, 1, 9), [1, 0, 1, 1, 1]),
        ((3, 5, 1), [9, -2, 3]),
        ((3, 5, 7), None),
        ((19, 300), None),
    ],
    ids=["long and narrow", "one row", "clipped lengths", "no lengths", "flat and wide"],
)
def test_shapes(device, shape, lengths):
    norm_case(shape, lengths, relu=True).check(device)


@pytest.mark.parametrize("backend", BACKENDS)
def test_autocast_and_float32_parameters_leave_the_dtype(device, backend):
    case = norm_case((2, 9, 6), [9, 4], relu=True)
    case.tensors["x"] = case.tensors["x"].half()
    assert case.check(device, torch.float16, backend=backend, autocast=torch.bfloat16)["out"].dtype == torch.float16


def test_an_input_may_need_no_gradient(device):
    replace(norm_case((2, 9, 6), [9, 4], relu=True), frozen={"x"}).check(device)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("shape", "lengths"), [((2, 4, 6), [0, 0]), ((2, 0, 6), [0, 0]), ((0, 4, 6), []), ((0, 6), None)]
)
def test_a_batch_with_no_rows_changes_nothing(device, backend, shape, lengths):
    case = norm_case(shape, lengths)
    for name, result in case.actual(device, backend).items():
        assert torch.equal(result.cpu(), case.tensors[name] if "running" in name else torch.zeros_like(result).cpu())


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("backend", BACKENDS)
def test_a_nan_passes_the_relu_but_stays_out_of_the_padding(device, backend):
    case = norm_case((1, 5, 3), [3], relu=True)
    case.tensors["x"][0, 1, 2] = torch.nan
    results = case.actual(device, backend)
    assert results["out"][0, :3, 2].isnan().all()
    assert not results["out"][0, 3:].any()
    assert not results["d_x"][0, 3:].any()


@pytest.mark.usefixtures("run_lengths")
@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
def test_a_large_mean_does_not_swamp_the_variance(device):
    case = gate_case((300, 8))
    case.tensors["logits"] += 1e4
    actual, expected = case.actual(device), case.expected(device)
    torch.testing.assert_close(actual["norm.running_var"], expected["norm.running_var"].float())


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("row", [0, 3])
def test_a_channel_that_is_not_finite_keeps_its_running_statistics(device, backend, bad, row):
    case = gate_case((5, 3))
    case.tensors["logits"][row, 1] = bad
    results = case.actual(device, backend)
    for name in ("norm.running_mean", "norm.running_var"):
        assert (results[name].cpu() == case.tensors[name]).tolist() == [False, True, False]
    assert results["out"][:, 1].isnan().all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_single_frame_keeps_the_running_statistics(device, backend):
    case = netvlad_case([0, 1], 3, 6, 3)
    for name, result in case.actual(device, backend).items():
        assert result.isfinite().all()
        assert "running" not in name or torch.equal(result.cpu(), case.tensors[name])


@pytest.mark.parametrize("backend", BACKENDS)
def test_running_statistics_may_be_bfloat16(device, backend):
    case = gate_case((9, 6), torch.bfloat16)
    case.tensors = {name: tensor.bfloat16() for name, tensor in case.tensors.items()}
    case.check(device, torch.bfloat16, backend=backend)


class Ranks:
    """Threads that stand in for ranks. They run one at a time, as the interpreter is not thread-safe."""

    def __init__(self, count):
        self.terms = [None] * count
        self.turn = threading.Lock()
        self.barrier = threading.Barrier(count, timeout=120)

    def all_reduce(self, rank, tensor):
        self.terms[rank] = tensor
        self.turn.release()
        try:
            self.barrier.wait()
            total = torch.stack(self.terms).sum(0)
            self.barrier.wait()
        finally:
            self.turn.acquire()
        return total

    def run(self, cases, device, dtype=None):
        def work(rank):
            class Sum(torch.autograd.Function):
                forward = backward = staticmethod(lambda _, tensor: self.all_reduce(rank, tensor))

            # On a GPU the ranks would otherwise share autograd's one thread, and wait there for each other.
            with self.turn, torch.autograd.set_multithreading_enabled(False):
                return cases[rank].run(cases[rank].place(device, dtype), sum_over_ranks=Sum.apply)

        with ThreadPoolExecutor(len(cases)) as pool:
            return list(pool.map(work, range(len(cases))))


def part_of(case, samples):
    tensors = {name: t[samples] if name in PER_SAMPLE else t for name, t in case.tensors.items()}
    return replace(case, tensors=tensors, d_out=case.d_out[samples])


@pytest.mark.parametrize(
    "case",
    [
        netvlad_case([9, 4, 0, 7, 1, 9], 9, 12, 5),
        netvlad_case([9, 4, 0, 7, 1, 9], 9, 12, 5, stored=True),
        netvlad_case([9, 4, 0, 7, 1, 9], 9, 12, 5, training=(True, False)),
        features_case([9, 4, 0, 7, 1, 9], 9, 12, 5, picked_from=6, scaled=True),
        gate_case((6, 20)),
        norm_case((6, 9, 12), [9, 4, 0, 7, 1, 9], relu=True),
    ],
    ids=["netvlad", "stored frames", "frozen logit statistics", "bytes", "context gate", "batch norm"],
)
def test_synchronised_ranks_equal_one_large_batch(device, case):
    parts = [part_of(case, slice(*bounds)) for bounds in [(0, 2), (2, 3), (3, 3), (3, 6)]]
    with use_backend("triton"):
        ranks = Ranks(len(parts)).run(parts, device)

    joined = {}
    for name in ranks[0]:
        results = [rank[name] for rank in ranks]
        if "running" in name:
            assert all(torch.equal(result, results[0]) for result in results)
            joined[name] = results[0]
        else:
            per_sample = name == "out" or name.removeprefix("d_") in PER_SAMPLE
            joined[name] = torch.cat(results) if per_sample else sum(results)
    assert_close(joined, case.expected(device))

    # Each rank's share of the parameters' gradients is also the one that autograd gives it.
    with use_backend("reference"):
        expected_ranks = Ranks(len(parts)).run(parts, device, torch.float64)
    for actual, expected in zip(ranks, expected_ranks, strict=True):
        assert_close(actual, expected)
