"""What the operations share through BatchNorm: accurate, guarded and synchronised statistics."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch

from gatepool_kernels import use_backend
from tests.kernels.cases import assert_close, features_case, gate_case, netvlad_case

BACKENDS = ["triton", "reference"]
PER_SAMPLE = {"frames", "lengths", "picks", "scales", "values", "logits"}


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
    ],
    ids=["netvlad", "stored frames", "frozen logit statistics", "bytes", "context gate"],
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
