from collections import Counter

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.cases import DTYPES, assert_identical, netvlad_case, relative_errors

BACKENDS = ["triton", "reference"]
RAGGED = [70, 0, 33, 1, 64]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("stored", [True, False])
@pytest.mark.parametrize("training", [(True, True), (False, False), (True, False), (False, True)])
def test_matches_float64(device, dtype, stored, training):
    results = netvlad_case(RAGGED, 70, 37, 11, dtype, training=training, stored=stored).check(device, dtype)
    assert results["out"].dtype == dtype


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("training", [True, False])
def test_half_precision_is_as_accurate_as_plain_torch(device, dtype, training):
    totals = {backend: Counter() for backend in BACKENDS}
    for seed in range(12):
        case = netvlad_case([30, 17, 24], 30, 37, 11, dtype, training=(training, training), seed=seed)
        expected = case.expected(device)
        for backend, total in totals.items():
            total.update(relative_errors(case.actual(device, backend), expected))
    ratios = {n: error / totals["reference"][n] for n, error in totals["triton"].items() if "running" not in n}
    assert max(ratios.values()) < 1.5, ratios


@pytest.mark.usefixtures("run_lengths")
@pytest.mark.parametrize(
    ("lengths", "frames", "width", "clusters"),
    [
        ([21, 0, 9, 16, 1], 21, 300, 9),
        ([70, 33], 70, 8, 40),
        ([300, 129], 300, 16, 3),
        ([3, 2, 3], 3, 2100, 2),
        ([2, 1] * 9, 2, 130, 3),
    ],
    ids=["wide", "many clusters", "long", "wider than a tile", "many videos"],
)
def test_spans_tiles(device, lengths, frames, width, clusters):
    netvlad_case(lengths, frames, width, clusters).check(device)


def test_more_clusters_than_a_strip(device):
    netvlad_case([11, 5], 11, 6, 260).check(device)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("autocast", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("half_frames", [True, False])
def test_autocast_sets_the_output_dtype(device, backend, autocast, half_frames):
    case = netvlad_case(RAGGED, 70, 37, 11)
    if half_frames:
        case.tensors["frames"] = case.tensors["frames"].to(autocast)
    results = case.check(device, autocast, backend=backend, autocast=autocast)
    assert results["out"].dtype == autocast
    assert results["d_assignment"].dtype == torch.float32


@pytest.mark.parametrize("backend", BACKENDS)
def test_without_autocast_the_parameters_set_the_dtype(device, backend):
    case = netvlad_case([9, 4], 9, 12, 3)
    case.tensors["frames"] = case.tensors["frames"].half()
    case.frozen.add("frames")
    assert case.check(device, backend=backend)["out"].dtype == torch.float32


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("lengths", "frames"), [([0, 0], 4), ([0, 0], 0), ([], 4)])
def test_a_batch_with_no_frames_changes_nothing(device, backend, dtype, lengths, frames):
    case = netvlad_case(lengths, frames, 6, 3, dtype)
    results = case.actual(device, backend)
    assert results["out"].shape == (len(lengths), 18)
    for name, result in results.items():
        expected = case.tensors[name] if "running" in name else torch.zeros_like(result)
        assert torch.equal(result.cpu(), expected.cpu()), name


def test_padding_is_never_read(device):
    case = netvlad_case(RAGGED, 70, 12, 3)
    with_nan = case.actual(device)
    case.tensors["frames"].nan_to_num_(1e30)
    assert_identical(with_nan, case.actual(device))


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int16])
def test_lengths_are_clipped_to_the_frames(device, dtype):
    case = netvlad_case([9, -2, 3], 5, 6, 3)
    case.tensors["lengths"] = case.tensors["lengths"].to(dtype)
    case.check(device)


@pytest.mark.usefixtures("run_lengths")
@pytest.mark.parametrize("bias", [-17.5, -19.0, -200.0])
def test_clusters_below_the_norm_floor(device, bias):
    case = netvlad_case([9, 0, 1, 5], 9, 300, 9)
    case.tensors["logit_norm.bias"][[1, 8]] = bias
    shortest = case.check(device)["out"].view(4, 9, 300).norm(dim=-1)[2].min()
    assert shortest < 0.9 / 9**0.5


@pytest.mark.parametrize("scale", [1e-7, 1e-14])
def test_every_cluster_below_the_norm_floor(device, scale):
    case = netvlad_case([9, 0, 1], 9, 6, 3)
    for name in ("frame_norm.weight", "frame_norm.bias", "centres"):
        case.tensors[name] *= scale
    case.check(device)


def test_gamma_may_be_zero(device):
    case = netvlad_case([9, 4], 9, 6, 3)
    case.tensors["frame_norm.weight"][2] = 0
    case.check(device)


def test_one_cluster_takes_every_frame(device):
    netvlad_case([9, 4], 9, 6, 1).check(device)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_nan_frame_reaches_the_output(device):
    case = netvlad_case([9, 4], 9, 6, 3, training=(False, False))
    case.tensors["frames"][1, 2, 3] = torch.nan
    out = case.actual(device)["out"]
    assert out[0].isfinite().all()
    assert out[1].isnan().all()


@settings(max_examples=20)
@given(
    lengths=st.lists(st.integers(0, 40), max_size=3),
    width=st.integers(3, 70),
    clusters=st.integers(2, 12),
    training=st.tuples(st.booleans(), st.booleans()),
    stored=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_shape(device, lengths, width, clusters, training, stored, seed):
    lengths = [*lengths, 7, 5]
    case = netvlad_case(lengths, max(lengths), width, clusters, training=training, stored=stored, seed=seed)
    out = case.check(device)["out"]
    torch.testing.assert_close(out.norm(dim=1).cpu(), (torch.tensor(lengths) > 0).float())
