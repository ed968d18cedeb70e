import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.cases import DTYPES, assert_close, mixture_case


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 2, 700), (2, 1, 1), (2, 3, 513), (2, 16, 70), (1, 200, 9), (0, 2, 5)])
def test_matches_float64(device, dtype, shape):
    case = mixture_case(*shape, dtype)
    out = case.check(device, dtype)["out"]
    assert out.dtype == torch.float32
    assert_close({"out": out}, {"out": case.expected(device)["out"]})


def test_autocast_changes_nothing(device):
    assert mixture_case(3, 2, 9).check(device, autocast=torch.bfloat16)["out"].dtype == torch.float32


@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
def test_extreme_logits(device):
    case = mixture_case(3, 2, 9)
    case.tensors["gates"][0] *= 1e3
    case.tensors["gates"][1] -= 1e3
    case.tensors["experts"][0] *= 1e3
    case.check(device)


@settings(max_examples=20)
@given(st.integers(1, 4), st.integers(1, 9), st.integers(2, 600), st.integers(0, 1000))
def test_any_shape(device, batch, experts, classes, seed):
    out = mixture_case(batch, experts, classes, seed=seed).check(device)["out"]
    assert ((out >= 0) & (out <= 1)).all()
