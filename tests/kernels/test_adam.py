import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from gatepool_kernels import AdamState, AdamStep, Factors, adam_update, square_norm, use_backend
from gatepool_kernels.adam import reference
from tests.kernels.adam_cases import adam_case
from tests.kernels.cases import DTYPES, assert_close, assert_identical, sampler, sliced, spaced, transposed

each_backend = pytest.mark.parametrize("backend", ["triton", "reference"])
# For a [70, 45] weight, the norm of 5 samples comes from Gram matrices, and that of 70 from tiles.
each_gradient = pytest.mark.parametrize("samples", [None, 5, 70], ids=["stored", "few samples", "many samples"])


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(reference, "CPU_BLOCK_ELEMENTS", 1000)


@each_backend
@each_gradient
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("penalty", [0, 0.3])
def test_matches_float64(device, backend, samples, dtype, penalty):
    copy = None if dtype == torch.float32 else dtype
    adam_case((70, 45), samples, dtype, copy=copy, penalty=penalty, weight_decay=0.1).check(device, backend)


@each_backend
@pytest.mark.parametrize("size", [0, 1, 1024, 4096, 9001])
@pytest.mark.parametrize("offset", [0, 3])
def test_views_of_a_flat_partition(device, backend, size, offset):
    adam_case((size,), copy=torch.bfloat16, penalty=0.3, offset=offset).check(device, backend)


@each_backend
@pytest.mark.parametrize("penalty", [0, 0.3])
@pytest.mark.parametrize(
    ("shape", "samples"), [((1, 1), 1), ((130, 67), 129), ((2, 1100), 3), ((9, 7), 0), ((0, 7), 2), ((9, 0), 2)]
)
def test_factors_of_awkward_sizes(device, backend, penalty, shape, samples):
    adam_case(shape, samples, torch.float16, penalty=penalty, offset=1).check(device, backend)


@each_backend
def test_factors_of_different_dtypes(device, backend):
    case = adam_case((70, 45), 5)
    case.tensors["inputs"] = case.tensors["inputs"].bfloat16()
    case.check(device, backend)


@each_backend
@pytest.mark.parametrize("count", [1, 2, 249, 251, 1e7])
@pytest.mark.parametrize("betas", [(0.9, 0.999), (0, 0.5), (0.99, 0.99999)])
def test_bias_correction(device, backend, count, betas):
    adam_case((50,), count=count, betas=betas, eps=0.01).check(device, backend)


@each_backend
@each_gradient
@pytest.mark.parametrize("layout", [sliced, spaced, transposed])
def test_a_gradient_in_any_layout(device, backend, samples, layout):
    case = adam_case((70, 45), samples)
    tensors = {n: layout(t) if "gradient" in n or n == "inputs" else t for n, t in case.place(device).items()}
    with use_backend(backend):
        assert_close(case.run(tensors), case.expected(device))


@each_backend
@each_gradient
def test_repeats_exactly_under_autocast_and_keeps_the_gradient(device, backend, samples):
    case = adam_case((70, 45), samples, penalty=0.3)
    tensors = case.place(device)
    with use_backend(backend), torch.autocast(device.type, torch.bfloat16):
        assert_identical(case.run(tensors), case.actual(device, backend))
    for name in tensors.keys() - {"weight", "mean", "square"}:
        assert torch.equal(tensors[name].cpu(), case.tensors[name]), name


@pytest.mark.filterwarnings("ignore:invalid value", "ignore:divide by zero")
@each_backend
@each_gradient
@pytest.mark.parametrize("bad", [torch.nan, torch.inf, -torch.inf])
@pytest.mark.parametrize("penalty", [0, 0.3])
def test_a_broken_gradient_shows_in_the_norm_and_a_skip_writes_nothing(device, backend, samples, bad, penalty):
    for name in ["gradient"] if samples is None else Factors._fields:
        case = adam_case((70, 45), samples, copy=torch.bfloat16, count=0, penalty=penalty, weight_decay=0.1)
        case.tensors[name][-1, -1] = bad
        case.tensors["copy"].fill_(7)
        case.tensors |= {"scale": torch.tensor(torch.nan), "skip": torch.tensor(True)}
        results = case.actual(device, backend)
        assert not results.pop("norm").isfinite()
        assert all(torch.equal(result.cpu(), case.tensors[name]) for name, result in results.items())


def test_a_norm_that_cancels_is_not_negative(device):
    for seed in range(20):
        case = adam_case((70, 45), 5, seed=seed)
        case.tensors["inputs"][1:] = case.tensors["inputs"][0]
        case.tensors["output_gradients"] -= case.tensors["output_gradients"].mean(0)
        assert 0 <= case.actual(device, "reference")["norm"] < 1e-2


@each_backend
@pytest.mark.parametrize("factored", [True, False])
def test_follows_torchs_adamw_on_a_linear_layer(device, backend, factored):
    randn, penalty, decay, clip = sampler(0), 0.01, 0.1, 2.0
    linear = torch.nn.Linear(70, 45, bias=False, device=device, dtype=torch.float64)
    start = 0.1 * randn(70, 45).to(device)
    linear.weight.data.copy_(start.T)
    optimiser = torch.optim.AdamW(linear.parameters(), weight_decay=decay)
    weight = torch.nn.Parameter(start.clone())
    state = AdamState(weight, torch.zeros_like(start), torch.zeros_like(start), None, penalty, decay)

    for count in range(1, 7):
        x, target, rate = randn(9, 70).to(device), randn(9, 45).to(device), 0.03 / count
        optimiser.zero_grad()
        (((linear(x.double()) - target).square().sum() + penalty * linear.weight.square().sum()) / 2).backward()
        torch.nn.utils.clip_grad_norm_(linear.parameters(), clip)
        optimiser.param_groups[0]["lr"] = rate
        optimiser.step()

        errors = x @ weight - target
        gradient = Factors(x, errors) if factored else x.T @ errors
        step = AdamStep(*(torch.tensor(value, device=device) for value in (rate, float(count), False)))
        with use_backend(backend):
            adam_update(state, gradient, clip / square_norm(state, gradient).sqrt().clamp(min=clip), step)

    moments = optimiser.state[linear.weight]
    assert_close(
        {"change": weight - start, "mean": state.mean, "square": state.square},
        {"change": linear.weight.T - start, "mean": moments["exp_avg"].T, "square": moments["exp_avg_sq"].T},
    )


@each_backend
@pytest.mark.parametrize(
    ("samples", "name", "change", "message"),
    [
        (None, "weight", lambda t: t.half(), "weight must be torch.float32"),
        (None, "mean", lambda t: t[1:], r"mean must have shape \[6, 4\]"),
        (None, "square", transposed, "square is updated in place, so it must be contiguous"),
        (None, "copy", lambda t: t.flatten(), r"copy must have shape \[6, 4\]"),
        (None, "gradient", lambda t: t.T, r"gradient must have shape \[6, 4\]"),
        (None, "scale", lambda t: t[None], r"scale must have shape \[\]"),
        (None, "learning_rate", lambda t: t.to("meta"), "learning_rate must be on"),
        (None, "count", lambda t: t.long(), "count must be torch.float32"),
        (None, "skip", lambda t: t.float(), "skip must be torch.bool"),
        (3, "inputs", lambda t: t[None], r"inputs must be \[samples, in\]"),
        (3, "inputs", lambda t: t[:, 1:], r"inputs must have shape \[3, 6\]"),
        (3, "output_gradients", lambda t: t[1:], r"output_gradients must have shape \[3, 4\]"),
    ],
)
def test_bad_arguments_are_named(device, backend, samples, name, change, message):
    case = adam_case((6, 4), samples, copy=torch.bfloat16)
    tensors = case.place(device)
    tensors[name] = change(tensors[name])
    with use_backend(backend), pytest.raises((ValueError, TypeError), match=message):
        case.run(tensors)


def test_a_beta_of_one_is_refused(device):
    with pytest.raises(ValueError, match="betas must be at least 0 and below 1"):
        adam_case((4,), betas=(0.9, 1)).actual(device)


@settings(max_examples=20)
@given(
    shape=st.tuples(st.integers(2, 140), st.integers(2, 70)),
    samples=st.none() | st.integers(1, 80),
    dtype=st.sampled_from(DTYPES),
    penalty=st.sampled_from([0, 0.3]),
    count=st.integers(1, 3000),
    offset=st.integers(0, 7),
    seed=st.integers(0, 1000),
)
def test_any_shape(device, shape, samples, dtype, penalty, count, offset, seed):
    case = adam_case(shape, samples, dtype, copy=torch.float16, count=count, seed=seed, penalty=penalty, offset=offset)
    case.check(device)
    case.check(device, "reference")
