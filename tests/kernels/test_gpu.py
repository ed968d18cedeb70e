"""What the interpreter cannot show: full size, races, huge offsets and grids, and CUDA graphs."""

import pytest
import torch

from tests.kernels.adam_cases import adam_case
from tests.kernels.cases import (
    DTYPES,
    assert_close,
    assert_identical,
    feature_tensors,
    features_case,
    gate_case,
    joint_case,
    loss_case,
    mixture_case,
    netvlad_case,
    scales_of,
)

pytestmark = pytest.mark.gpu

LENGTHS = [0, 1, 300, *(120 + 37 * i % 181 for i in range(253))]
DRAWN = {"picked_from": 300, "scaled": True}
YOUTUBE_8M = {
    "bytes": lambda: joint_case(
        features_case(LENGTHS, 300, 1024, 256, **DRAWN), features_case(LENGTHS, 300, 128, 128, **DRAWN)
    ),
    "rgb": lambda: netvlad_case(LENGTHS, 300, 1024, 256, stored=True),
    "audio, trainable": lambda: netvlad_case(LENGTHS, 300, 128, 128),
    "context gate": lambda: gate_case((256, 3862)),
    "mixture": lambda: mixture_case(256, 2, 3862),
    "loss": lambda: loss_case(256, 3862, 23),
}


@pytest.fixture(scope="module", params=YOUTUBE_8M)
def case(request):
    return YOUTUBE_8M[request.param]()


@pytest.mark.parametrize("dtype", DTYPES)
def test_full_size_matches_float64_and_repeats(device, case, dtype):
    autocast = None if dtype == torch.float32 else dtype
    first = case.check(device, dtype, autocast=autocast)
    for _ in range(3):
        assert_identical(first, case.actual(device, autocast=autocast))


def capture(step):
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        results = step()
    return graph, results


def test_replays_in_a_cuda_graph(device, case):
    tensors, d_out = case.place(device), case.d_out.to(device)
    graph, captured = capture(lambda: case.run(tensors, torch.bfloat16, d_out=d_out))

    # Other inputs, lengths included, show that no value was read on the host during the capture.
    fresh = {n: t.detach().flip(0).requires_grad_(t.requires_grad) for n, t in case.place(device).items()}
    with torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(fresh[name])
    graph.replay()
    assert_identical(captured, case.run(fresh, torch.bfloat16, d_out=d_out))


@pytest.mark.parametrize(
    "build",
    [
        lambda: netvlad_case([50, 31, 0], 50, 24, 4000),
        lambda: netvlad_case([50, 31, 0], 50, 9000, 8),
        lambda: netvlad_case([3, 0, 0, 0, 0, 0, 2] * 10_000, 3, 8, 4),
        lambda: netvlad_case([70_000, 999], 70_000, 8, 4),
        lambda: gate_case((70_000, 8)),
        lambda: mixture_case(70_000, 2, 8),
        lambda: loss_case(70_000, 8, 2),
    ],
    ids=["clusters", "width", "videos", "frames", "gate batch", "mixture batch", "loss batch"],
)
def test_one_very_long_axis(device, build):
    build().check(device)


@pytest.mark.parametrize(
    ("build", "name"),
    [
        (lambda: netvlad_case([33, 0, 20, 33], 33, 32, 8, torch.bfloat16), "frames"),
        (lambda: gate_case((132, 32), torch.bfloat16), "logits"),
    ],
    ids=["netvlad", "context gate"],
)
def test_offsets_past_32_bits(device, build, name):
    case = build()
    tensors = case.place(device)
    spread = torch.empty(*tensors[name].shape[:-1], 2**24, dtype=torch.bfloat16, device=device)
    tensors[name] = spread[..., :32].copy_(tensors[name].detach()).requires_grad_()
    assert_close(case.run(tensors), case.expected(device), torch.bfloat16)


def test_unit_scales_at_full_size(device):
    modalities = [feature_tensors(LENGTHS, 300, width, picked_from=300) for width in (1024, 128)]
    expected = scales_of(modalities, device, "reference", torch.float64)
    torch.testing.assert_close(scales_of(modalities, device).double(), expected, rtol=1e-6, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("shape", "samples", "penalty"),
    [((278_528, 1024), 256, 0), ((1024, 11_586), 80, 0.1), ((3862, 3862), 1024, 0), ((3862, 3862), None, 0.1)],
    ids=["projection", "expert gates", "class gate", "stored gradient"],
)
def test_adam_at_full_size_matches_float64_and_repeats(device, shape, samples, penalty, dtype):
    case = adam_case(shape, samples, dtype, copy=torch.bfloat16, penalty=penalty, weight_decay=0.1)
    assert_identical(case.check(device), case.actual(device))


@pytest.mark.parametrize(("samples", "penalty"), [(None, 0.1), (80, 0), (80, 0.1)])
@pytest.mark.parametrize("skip", [False, True])
def test_adam_replays_in_a_cuda_graph(device, samples, penalty, skip):
    case = adam_case((1024, 3862), samples, torch.bfloat16, penalty=penalty)
    tensors = case.place(device)
    graph, captured = capture(lambda: case.run(tensors))
    case.tensors |= {"learning_rate": torch.tensor(0.1), "count": torch.tensor(9.0), "skip": torch.tensor(skip)}
    for name, tensor in tensors.items():
        tensor.copy_(case.tensors[name])
    graph.replay()
    assert_identical(captured, case.actual(device))
