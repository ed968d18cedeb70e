import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.cases import DTYPES, assert_close, loss_case

each_backend = pytest.mark.parametrize("backend", ["triton", "reference"])


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3, 3862, 23), (1, 1, 1), (2, 5, 40), (4, 70, 0), (0, 9, 2)])
def test_matches_float64(device, dtype, shape):
    case = loss_case(*shape, dtype)
    out = case.check(device, dtype)["out"]
    assert out.dtype == torch.float32
    assert_close({"out": out}, {"out": case.expected(device)["out"]})


@each_backend
def test_certainty_costs_the_floor(device, backend):
    case = loss_case(1, 4, 2)
    case.tensors = {"probabilities": torch.tensor([[0.0, 1, 0, 1]]), "labels": torch.tensor([[0, 1]])}
    out = case.check(device, backend=backend, autocast=torch.bfloat16)["out"]
    assert out.item() == pytest.approx(-2 * math.log(1e-5) - 2 * math.log(1 + 1e-5))


@each_backend
@pytest.mark.parametrize("stray", [-7, 9, 10, 2**32 + 1])
def test_an_id_that_is_not_a_class_is_ignored(device, backend, stray):
    case = loss_case(5, 9, 3)
    expected = case.expected(device)
    case.tensors["labels"][case.tensors["labels"] < 0] = stray
    assert_close(case.actual(device, backend), expected)


def test_a_nan_reaches_the_loss(device):
    case = loss_case(2, 9, 3)
    case.tensors["probabilities"][1, 8] = torch.nan
    assert case.actual(device)["out"].isnan()


@settings(max_examples=20)
@given(st.integers(1, 4), st.integers(2, 5000), st.integers(0, 12), st.integers(0, 1000))
def test_any_shape(device, batch, classes, slots, seed):
    loss_case(batch, classes, slots, seed=seed).check(device)
