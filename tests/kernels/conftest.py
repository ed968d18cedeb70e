import numpy as np
import pytest
import torch
import triton.language as tl
from triton.runtime import interpreter

from gatepool_kernels import tiling


@pytest.fixture(scope="session")
def device():
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@pytest.fixture(autouse=True)
def poisoned_memory():
    """In deterministic mode `torch.empty` is full of NaN, so an element that no kernel writes shows."""
    enabled = torch.are_deterministic_algorithms_enabled()
    warn_only = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(enabled, warn_only=warn_only)


@pytest.fixture(autouse=True)
def bfloat16_rounds_to_nearest(monkeypatch):
    """The interpreter truncates to bfloat16, where a GPU rounds."""
    convert = interpreter._convert_float

    def rounding(values, source, target, mode):
        if (source, target) != (tl.float32, tl.bfloat16):
            return convert(values, source, target, mode)
        return torch.from_numpy(np.array(values)).bfloat16().view(torch.uint16).numpy()

    monkeypatch.setattr(interpreter, "_convert_float", rounding)


@pytest.fixture(params=[1, 12, tiling.TARGET_PROGRAMS], ids=["one run", "long runs", "short runs"])
def run_lengths(request, monkeypatch):
    """Small inputs give each program one tile. With fewer programs they loop, as they do at full size."""
    monkeypatch.setattr(tiling, "TARGET_PROGRAMS", request.param)
