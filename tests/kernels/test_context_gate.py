import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.cases import DTYPES, gate_case


@pytest.mark.usefixtures("run_lengths")
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("training", [True, False])
def test_matches_float64(device, dtype, training):
    assert gate_case((59, 300), dtype, training=training).check(device, dtype)["out"].dtype == dtype


@pytest.mark.parametrize("backend", ["triton", "reference"])
@pytest.mark.parametrize("autocast", [None, torch.bfloat16])
def test_float32_values_keep_their_precision_beside_bfloat16_logits(device, backend, autocast):
    case = gate_case((9, 20))
    case.tensors["logits"] = case.tensors["logits"].bfloat16()
    case.check(device, torch.bfloat16, backend=backend, autocast=autocast)
    case.frozen.add("logits")
    assert case.check(device, backend=backend, autocast=autocast)["out"].dtype == torch.float32


@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 7), (0, 7), (9, 1)])
def test_unusual_shapes(device, shape):
    gate_case(shape).check(device, vanishing={"d_logits"} if shape[0] == 1 else ())


@pytest.mark.filterwarnings("ignore:overflow encountered in exp")
def test_saturated_gates(device):
    case = gate_case((9, 6))
    case.tensors["norm.bias"][:2] = torch.tensor([-1e4, 1e4])
    case.check(device)


@settings(max_examples=20)
@given(st.integers(4, 40), st.integers(2, 600), st.booleans(), st.integers(0, 1000))
def test_any_shape(device, batch, width, training, seed):
    gate_case((batch, width), training=training, seed=seed).check(device)
