"""These check what is reported, and never how fast it was."""

import pytest

import gatepool
from gatepool.bench import data, run
from tests.support import SMALL, on_ranks


def briefly(part, settings):
    data._SECONDS, run._TRAINING_SECONDS, run._SYNTHETIC_SAMPLES = 0.1, 0.1, 30
    return gatepool.benchmark(part, "gated-netvlad", SMALL | {"model.encoder_width": 8} | settings)


def test_training_on_two_ranks_reports_every_stage_and_the_slowest(packed_clips):
    result, other = on_ranks(2, briefly, "train", {"data": packed_clips})
    rates = ["read_cold_per_s", "read_warm_per_s", "decode_per_s", "model_per_s", "end_to_end_per_s"]
    assert all(result[name] == other[name] > 0 for name in rates)
    assert result["bottleneck"] in ("storage", "decoding", "model")
    assert result["model_per_s"] == pytest.approx(12 / result["step_ms"] * 1e3)
    assert result["storage_needed_mb_per_s_per_node"] == pytest.approx(
        result["model_per_s"] * result["bytes_per_sample"] / 1e6
    )
    assert (result["ranks"], result["share_of_compute"] > 0) == (2, True)


def test_synthetic_data_is_of_youtubes_size():
    (result,) = on_ranks(1, briefly, "data", {})
    assert result["bytes_per_sample"] == 300 * (1024 + 128)


def test_kernels_are_timed_at_the_recipes_shapes(features):
    result = gatepool.benchmark("kernels", "gated-netvlad", SMALL | {"data": features})
    assert result["pooling_reference_ms"] > 0 < result["head_reference_ms"]
    assert all(value < 1e-4 for name, value in result.items() if name.endswith("_error"))
