import logging

import pytest

import gatepool
from tests.support import real_data

pytestmark = pytest.mark.gpu


def test_grid_with_gpu_decoding_and_triton(tmp_path, caplog):
    gatepool.pack(real_data("grid") / "labels.csv", tmp_path / "grid", labels=["sentence"], separator=" ")
    with caplog.at_level(logging.INFO, "gatepool"):
        gatepool.train("gated-netvlad", data=tmp_path / "grid", out=tmp_path / "run")
    assert "kernels: triton, decoding: DALI on the GPU" in caplog.text
    assert gatepool.evaluate(tmp_path / "run", split="test")["gap"] >= 0.97
