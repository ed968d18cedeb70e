import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.kernels.cases import DTYPES, assign_case


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("width", "groups"), [(37, 1), (64, 4), (15, 3)])
def test_matches_float64(device, dtype, width, groups):
    out = assign_case((3, 9, width), [9, 0, 4], groups, dtype).check(device, dtype)["out"]
    expected = groups * (torch.arange(9) < torch.tensor([[9], [0], [4]]))
    torch.testing.assert_close(out.float().sum(-1).cpu(), expected.float(), rtol=0.01, atol=0)


@settings(max_examples=10)
@given(st.integers(1, 4), st.integers(2, 40), st.booleans(), st.integers(0, 1000))
def test_any_groups(device, groups, clusters, training, seed):
    assign_case((2, 7, groups * clusters), [7, 5], groups, training=training, seed=seed).check(device)
