import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from gatepool_kernels import cross_attention
from tests.kernels.cases import DTYPES, attention_case


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("steered", [False, True])
def test_matches_float64_and_reads_no_padding(device, dtype, steered):
    out = attention_case([19, 0, 2], [36, 1, 0, 7], dtype, steered=steered).check(device, dtype)["out"]
    assert not out[1].any()
    assert not out[:, 2].any()


@settings(max_examples=8)
@example([2] * 17, 3, False, 0)
@given(st.lists(st.integers(2, 40), min_size=1, max_size=3), st.integers(2, 70), st.booleans(), st.integers(0, 99))
def test_any_shape(device, query_lengths, contexts, steered, seed):
    attention_case(query_lengths, [contexts, 2], steered=steered, seed=seed).check(device)


@pytest.mark.parametrize("backend", ["triton", "reference"])
def test_a_nan_reaches_its_pairs_score(device, backend):
    case = attention_case([3, 3], [4])
    case.tensors["affinity"][0, 0, 1, 2] = torch.nan
    assert case.actual(device, backend)["out"].sum((1, 2)).isnan().tolist() == [True, False]


def test_a_wrong_shape_is_named():
    with pytest.raises(ValueError, match="gram must have shape"):
        cross_attention(torch.ones(1, 2, 3, 4), torch.ones(2, 3, 3), torch.ones(1, 1), torch.ones(2), 9)
