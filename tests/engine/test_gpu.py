import logging

import numpy as np
import pytest

import gatepool
from tests.support import logged, real_data, train_small

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("zero", range(4))
def test_the_default_path_follows_the_float32_reference(zero, features, tmp_path):
    train_small(features, tmp_path / "reference", kernels="reference", train__steps=200)
    train_small(
        features, tmp_path / "fast", train__precision="auto", train__zero=zero, train__wide=100, train__steps=200
    )
    expected, found = (np.reshape(logged(tmp_path / run, "loss"), (10, -1)).mean(1) for run in ("reference", "fast"))
    assert found == pytest.approx(expected, rel=0.1, abs=0.02)


def test_grid_with_gpu_decoding_and_triton(tmp_path, caplog):
    gatepool.pack(real_data("grid") / "labels.csv", tmp_path / "grid", labels=["sentence"], separator=" ")
    with caplog.at_level(logging.INFO, "gatepool"):
        gatepool.train("gated-netvlad", data=tmp_path / "grid", out=tmp_path / "run")
    assert "kernels: triton, decoding: DALI on the GPU" in caplog.text
    assert gatepool.evaluate(tmp_path / "run", split="test")["gap"] >= 0.97
