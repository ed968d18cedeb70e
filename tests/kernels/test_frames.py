"""Stored features: their dense form, their unit scales, and pooling straight from them."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gatepool_kernels import Frames, netvlad, unit_scales, use_backend
from tests.kernels.cases import (
    DTYPES,
    assert_close,
    assert_identical,
    feature_tensors,
    features_case,
    joint_case,
    netvlad_case,
    sampler,
    scales_of,
    sliced,
    spaced,
    transposed,
)

each_backend = pytest.mark.parametrize("backend", ["triton", "reference"])
each_storage = pytest.mark.parametrize("storage", [torch.uint8, *DTYPES])
each_form = pytest.mark.parametrize(
    "form",
    [{}, {"picked_from": 11}, {"scaled": True}, {"picked_from": 50, "scaled": True}],
    ids=["plain", "picked", "scaled", "both"],
)
RAGGED = [35, 0, 17, 1]


def check_scales(modalities, device, backend="triton"):
    actual, expected = scales_of(modalities, device, backend), scales_of(modalities, device, "reference", torch.float64)
    assert actual.dtype == torch.float32
    torch.testing.assert_close(actual.double(), expected, rtol=1e-6, atol=0)


@each_storage
@each_form
def test_dense_is_the_definition(storage, form):
    tensors = feature_tensors(RAGGED, 35, 5, storage, **form)
    frames = Frames(tensors.pop("frames"), **tensors)
    expected = torch.zeros(4, 35, 5)
    for video, length in enumerate(RAGGED):
        for t in range(length):
            frame = frames.values[video, t if frames.picks is None else frames.picks[video, t]].float()
            frame = frame * 4 / 255 + 4 / 512 - 2 if storage == torch.uint8 else frame
            expected[video, t] = frame * (1 if frames.scales is None else frames.scales[video, t])
    torch.testing.assert_close(frames.dense(), expected)
    assert frames.mask.sum(1).tolist() == RAGGED


def test_dense_is_differentiable_despite_nan_padding():
    t = feature_tensors([3, 0, 1], 3, 2, torch.float64, picked_from=4, scaled=True)
    inputs = t["frames"].requires_grad_(), t["scales"].double().requires_grad_()
    assert torch.autograd.gradcheck(lambda x, scales: Frames(x, t["lengths"], t["picks"], scales).dense(), inputs)


def test_pictures_have_a_mask():
    mask = Frames(torch.zeros(2, 3, 4, 5, 3, dtype=torch.uint8), torch.tensor([1, 3])).mask
    assert mask.tolist() == [[True, False, False], [True, True, True]]


@each_backend
@each_storage
@each_form
def test_unit_scales_match_float64(device, backend, storage, form):
    modalities = [
        feature_tensors([9, 0, 20, 0], 20, 8, seed=1),
        feature_tensors(RAGGED, 35, 37, storage, **form),
        feature_tensors([3, 2, 99, -1], 5, 3, torch.float16, seed=2),
    ]
    check_scales(modalities, device, backend)


@pytest.mark.usefixtures("run_lengths")
@pytest.mark.parametrize("width", [304, 2100])
def test_unit_scales_span_tiles(device, width):
    check_scales([feature_tensors([21, 0, 9], 21, width, picked_from=7)], device)


@each_backend
def test_unit_scales_give_unit_frames_and_floor_the_rest(device, backend):
    values, lengths = sampler(0)(2, 4, 9).to(device).requires_grad_(), torch.tensor([4, 2], device=device)
    with use_backend(backend):
        scales = unit_scales([Frames(part, lengths) for part in values.split([6, 3], 2)])
    assert not scales.requires_grad
    frames = Frames(values, lengths, scales=scales)
    torch.testing.assert_close(frames.dense().norm(dim=2), frames.mask.float())
    torch.testing.assert_close(scales[1, 2:].cpu(), torch.full((2,), 1e6))


@each_storage
@each_form
def test_netvlad_matches_float64(device, storage, form):
    features_case(RAGGED, 35, 37, 5, storage, **form).check(device)


@each_backend
@pytest.mark.parametrize("autocast", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("training", [True, False])
def test_netvlad_of_several_modalities(device, backend, autocast, training):
    modes = training, training
    case = joint_case(
        features_case(RAGGED, 35, 40, 7, training=modes, picked_from=20, scaled=True),
        netvlad_case([0, 9, 12, 12], 12, 13, 5, training=modes, seed=2),
        features_case([20, 20, 0, 3], 20, 16, 4, torch.float16, training=modes, seed=3),
    )
    assert case.check(device, autocast, backend=backend, autocast=autocast)["out"].dtype == autocast


def test_each_modality_is_pooled_as_if_alone_even_with_faint_clusters(device):
    cases = [features_case(RAGGED, 35, 12, 3), netvlad_case([9, 0, 1, 5], 9, 7, 5), features_case(RAGGED, 35, 8, 4)]
    cases[1].tensors["logit_norm.bias"][1] = -19
    joint, alone = joint_case(*cases).check(device), [case.actual(device) for case in cases]
    assert_close({"out": joint["out"]}, {"out": torch.cat([results["out"] for results in alone], 1)})


@pytest.mark.usefixtures("run_lengths")
def test_netvlad_of_bytes_spans_tiles(device):
    features_case([40, 0, 33], 40, 304, 3, picked_from=25, scaled=True).check(device)


@pytest.mark.parametrize("layout", [sliced, spaced, transposed])
def test_bytes_in_any_layout(device, layout):
    case = features_case(RAGGED, 35, 16, 3, picked_from=9, scaled=True)
    tensors = {n: layout(t.detach()).requires_grad_(t.requires_grad) for n, t in case.place(device).items()}
    with use_backend("triton"):
        assert_close(case.run(tensors), case.expected(device))


def test_no_tensor_is_joined_or_copied(device):
    case = joint_case(features_case(RAGGED, 35, 16, 3, picked_from=9, scaled=True), features_case(RAGGED, 35, 8, 2))
    tensors, d_out, seen = case.place(device), case.d_out.to(device), set()

    class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            seen.add(operation.overloadpacket.__name__)
            return operation(*args, **kwargs or {})

    with use_backend("triton"), Recorder():
        case.run(tensors, d_out=d_out)
    assert "bmm" in seen
    assert not seen & {"cat", "clone", "index", "gather", "_to_copy"}


@each_backend
@pytest.mark.parametrize(("frames", "picked_from"), [(4, 0), (0, 4), (0, None)])
def test_a_modality_that_no_video_has(device, backend, frames, picked_from):
    case = features_case([0, 0], frames, 6, 3, picked_from=picked_from, scaled=True)
    results = case.actual(device, backend)
    assert_identical(results, {n: case.tensors.get(n, torch.zeros_like(t)).to(t) for n, t in results.items()})
    check_scales([feature_tensors([0, 0], frames, 6, picked_from=picked_from)], device, backend)


@pytest.mark.filterwarnings("ignore:invalid value")
@each_backend
@pytest.mark.parametrize("pick", [-1, 5, 2**40])
def test_a_pick_that_is_not_stored_gives_nan(device, backend, pick):
    case = features_case([4, 4], 4, 6, 3, training=(False, False), picked_from=5)
    case.tensors["picks"][1, 2] = pick
    assert case.actual(device, backend)["out"].isnan().sum(1).tolist() == [0, 18]
    features = {name: case.tensors[name] for name in ("frames", "lengths", "picks")}
    assert scales_of([features], device, backend).isnan().nonzero().tolist() == [[1, 2]]


@each_backend
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("1/frames", lambda t: t[1:], r"values must have shape \[2, 5, 6\]"),
        ("1/frames", lambda t: t.requires_grad_(), "no gradient through picks or scales"),
        ("1/scales", lambda t: t.requires_grad_(), "no gradient through picks or scales"),
        ("1/scales", lambda t: t[:, :3], r"scales must have shape \[2, 4\]"),
        ("1/scales", lambda t: t[0], r"scales must be \[batch, frames\]"),
        ("1/picks", lambda t: t[1:], r"picks must have shape \[2, 4\]"),
        ("1/picks", lambda t: t.int(), "picks must be torch.int64"),
        ("1/assignment", lambda t: t.half(), "assignments need one dtype"),
    ],
)
def test_bad_arguments_are_named(device, backend, name, change, message):
    second = features_case([4, 1], 4, 6, 3, torch.float32, picked_from=5, scaled=True)
    case = joint_case(features_case([3, 2], 3, 4, 2), second)
    tensors = case.place(device)
    tensors[name] = change(tensors[name])
    with use_backend(backend), pytest.raises((ValueError, TypeError), match=message):
        case.forward(tensors)


@pytest.mark.parametrize("operation", [netvlad, unit_scales])
def test_a_modality_is_needed(operation):
    with pytest.raises(ValueError, match="modalities must be at least 1"):
        operation([])


@settings(max_examples=15)
@given(
    lengths=st.lists(st.integers(0, 40), max_size=2),
    width=st.integers(3, 70),
    storage=st.sampled_from([torch.uint8, *DTYPES]),
    picked_from=st.none() | st.integers(5, 50),
    scaled=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_features(device, lengths, width, storage, picked_from, scaled, seed):
    lengths, form = [*lengths, 7, 5], {"picked_from": picked_from, "scaled": scaled, "seed": seed}
    features_case(lengths, max(lengths), width, 3, storage, **form).check(device)
    check_scales([feature_tensors(lengths, max(lengths), width, storage, **form)], device)
