import json
import shutil

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

import gatepool
from gatepool import GatepoolError
from gatepool.engine import wide
from gatepool.locks import locked
from gatepool.tasks.classification import Classification
from tests.support import (
    assert_same_run,
    feature_samples,
    last_checkpoint,
    logged,
    on_ranks,
    train_small,
    write_feature_tars,
    write_tar,
)

CONSTANT = {"train__schedule": "constant", "train__warmup": 0}


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("gated-netvlad", {}),
        ("gated-netvlad", {"train__precision": "bf16", "train__zero": 2}),
        ("gated-netvlad", {"model__hidden_activation": True, "model__expert_hidden": 16, "model__dropout": 0.1}),
        ("gated-netvlad-yt8m", {"model__norm_momentum": 0.1, "input__features__frames": 9}),
        ("gated-moe", {}),
    ],
)
def test_a_recipe_learns(recipe, changes, features, tmp_path):
    train_small(features, tmp_path, recipe, train__steps=100, train__validate_every=50, **changes)
    assert gatepool.evaluate(tmp_path, split="test")["gap"] > 0.95


def test_the_kernels_follow_the_loss_curve_of_the_reference(features, tmp_path):
    for kernels in ("reference", "triton"):
        train_small(features, tmp_path / kernels, kernels=kernels, train__steps=25, train__validate_every=25)
    expected, found = logged(tmp_path / "reference", "loss"), logged(tmp_path / "triton", "loss")
    assert found == pytest.approx(expected, rel=1e-3)
    assert found != expected
    assert np.mean(found[-5:]) < 0.7 * found[0]


@pytest.mark.parametrize("zero", [0, *(pytest.param(stage, marks=pytest.mark.gpu) for stage in (1, 2, 3))])
def test_the_fast_path_follows_the_float32_reference_for_hundreds_of_steps(zero, features, tmp_path):
    length = {"train__steps": 300, "train__log_every": 30, "train__validate_every": 300, "train__lr": 3e-3}
    train_small(features, tmp_path / "reference", kernels="reference", train__wide=None, train__graphs=False, **length)
    train_small(features, tmp_path / "fast", train__precision="bf16", train__wide=100, train__zero=zero, **length)
    expected = logged(tmp_path / "reference", "loss")
    assert logged(tmp_path / "fast", "loss") == pytest.approx(expected, rel=0.05)
    assert expected[-1] < expected[0] / 2


def test_a_wide_layer_that_writes_its_gradient_trains_as_one_that_does_not(features, tmp_path, monkeypatch):
    train_small(features, tmp_path / "factored", train__wide=100, train__accumulate=3)
    monkeypatch.setattr(wide, "MOST_FACTORED_ROWS", 5)
    train_small(features, tmp_path / "written", train__wide=100, train__accumulate=3)
    assert_same_run(tmp_path / "factored", tmp_path / "written", rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("data", ["features", "packed_clips"])
def test_a_resumed_run_ends_exactly_where_an_unbroken_one_does(data, request, tmp_path):
    data = request.getfixturevalue(data)
    settings = CONSTANT | {
        "model__dropout": 0.2,
        "model__encoder_width": 8,
        "input__features__frames": 3,
        "train__wide": 500,
    }
    train_small(data, tmp_path / "whole", train__steps=11, **settings)
    for steps in (4, 11):
        train_small(data, tmp_path / "broken", train__steps=steps, **settings)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert logged(tmp_path / "broken", "loss") == logged(tmp_path / "whole", "loss")


class Recording(Classification):
    """Notes a mark of each sample that it trains on."""

    marks = []

    def forward(self, batch):
        self.marks.append(batch.inputs["rgb"].values[:, 0, 0].tolist())
        return super().forward(batch)


def train_in_turn(data, out, turns):
    Recording.marks = []
    for changes in turns:
        train_small(data, out, task=f"{__name__}:Recording", train__sync_norm=True, **CONSTANT, **changes)
    return Recording.marks


def test_a_run_continues_on_other_ranks_at_other_zero_stages(features, tmp_path):
    train_in_turn(features, tmp_path / "whole", [{"train__steps": 18}])
    turns = [
        {"train__steps": 3 * n + 3, "train__zero": stage, "train__wide": n % 3 or None}
        for n, stage in enumerate([3, 1, 0, 2, 3, 1])
    ]
    sittings = [
        on_ranks(2, train_in_turn, features, tmp_path / "moved", turns[:3]),
        [train_in_turn(features, tmp_path / "moved", turns[3:4])],
        on_ranks(3, train_in_turn, features, tmp_path / "moved", turns[4:]),
    ]
    seen = [mark for ranks in sittings for step in zip(*ranks, strict=True) for own in step for mark in own]
    every = sorted(float(sample["rgb.npy"][0, 0]) for sample in feature_samples(101))
    assert sorted(seen[:101]) == sorted(seen[101:202]) == every
    assert logged(tmp_path / "moved", "loss") == pytest.approx(logged(tmp_path / "whole", "loss"), rel=1e-4)
    assert_same_run(tmp_path / "whole", tmp_path / "moved", rtol=1e-3, atol=1e-4)


def train_at_every_stage(data, out):
    small = {"model__encoder_width": 8, "train__steps": 2, "train__precision": "bf16", "train__sync_norm": False}
    return [train_small(data, out / str(stage), train__zero=stage, **small) for stage in range(4)]


def test_two_ranks_train_on_raw_clips_in_mixed_precision(packed_clips, tmp_path):
    first, second = on_ranks(2, train_at_every_stage, packed_clips, tmp_path)
    assert first == second
    for stage, result in enumerate(first):
        assert logged(tmp_path / str(stage), "loss") == pytest.approx(logged(tmp_path / "0", "loss"), rel=0.02)
        assert gatepool.evaluate(tmp_path / str(stage))["gap"] == pytest.approx(result["gap"], abs=1e-6)


def test_zero_3_gathers_weights_that_only_a_kernel_reads(features, tmp_path):
    # DeepSpeed partitions only tensors of more than 100,000 values.
    turns = [{"model__clusters": [12_000, 2], "model__hidden": 2, "train__steps": 3, "train__wide": None}]
    train_in_turn(features, tmp_path / "plain", turns)
    on_ranks(2, train_in_turn, features, tmp_path / "split", [turns[0] | {"train__zero": 3}])
    assert logged(tmp_path / "split", "loss") == pytest.approx(logged(tmp_path / "plain", "loss"), rel=1e-3)


def test_early_stopping_keeps_the_best_checkpoint(tmp_path):
    write_tar(tmp_path / "train.tar", feature_samples(60))
    wrong = ({**sample, "labels.json": [(sample["labels.json"][0] + 1) % 3]} for sample in feature_samples(30, 1))
    write_tar(tmp_path / "val.tar", wrong)
    result = train_small(tmp_path, run := tmp_path / "run", train__steps=500, train__patience=4)
    history = logged(run, "gap", "val")
    assert np.argmax(history) == len(history) - 5
    assert result["gap"] == max(history) == gatepool.evaluate(run)["gap"]
    assert len(list((run / "checkpoints").iterdir())) == 3
    assert train_small(tmp_path, run, train__steps=500, train__patience=4) == result


def test_stages_start_from_each_other_and_train_their_own_parts(features, tmp_path):
    stages = [{"steps": 3}, {"steps": 4, "trainable": "*.mixture.*", "zero": 3}]
    train_small(features, tmp_path / "first", stages=stages[:1])
    assert train_small(features, tmp_path / "both", stages=stages)["steps"] == 7
    before, after = last_checkpoint(tmp_path / "first"), last_checkpoint(tmp_path / "both")
    assert {name for name in before if not torch.equal(before[name], after[name])} == {
        name for name in before if ".mixture." in name
    }


def test_the_logs_hold_speed_and_data_wait(features, tmp_path):
    train_small(features, tmp_path)
    assert all(0 <= share <= 1 for share in logged(tmp_path, "data_wait"))
    assert min(logged(tmp_path, "samples_per_s")) > 0
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [event.value for event in events.Scalars("train/loss")] == pytest.approx(logged(tmp_path, "loss"))


def test_profiling_writes_a_trace(features, tmp_path):
    train_small(features, tmp_path, train__profile=True, train__steps=15, train__validate_every=15)
    events = json.loads((tmp_path / "profile" / "rank-0.json").read_text())["traceEvents"]
    assert len({event["name"] for event in events if event["name"].startswith("ProfilerStep#")}) == 5


class Logistic(nn.Module):
    def __init__(self, schema, config):
        super().__init__()
        self.source = config.model.options["source"]
        self.linear = nn.Linear(schema.modalities[self.source].width, len(schema.classes.names))

    def forward(self, inputs):
        return self.linear(inputs[self.source].values[:, 0]).sigmoid()


def test_a_users_own_model_trains(features, tmp_path):
    own = {"model__name": f"{__name__}:Logistic", "model__options": {"source": "rgb"}}
    assert train_small(features, tmp_path, train__steps=80, **own)["hit_at_1"] > 0.8


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"modalities": "rbg"}, "did you mean 'rgb'"),
        ({"model__name": "os:system"}, "not a subclass of Module"),
        ({"model__name": "no_such_module:Model"}, "cannot import"),
        ({"train__metric": "gpa"}, "train.metric"),
        ({"train__trainable": "head.*"}, "matches none"),
        ({"train__accumulate": 5}, "use 10, 15"),
        ({"train__batch": 1}, "at least 2"),
    ],
)
def test_bad_settings_leave_nothing_behind(changes, message, features, tmp_path):
    with pytest.raises(GatepoolError, match=message):
        train_small(features, tmp_path / "run", **changes)
    assert not (tmp_path / "run").exists()


def test_a_run_is_not_continued_as_another(features, tmp_path):
    train_small(features, run := tmp_path / "run")
    before = (run / "run.json").read_text()
    with pytest.raises(GatepoolError, match=r"model\.hidden 14 -> 8"):
        train_small(features, run, model__hidden=8, train__steps=9)
    with pytest.raises(GatepoolError, match="holds other samples"):
        train_small(write_feature_tars(tmp_path / "other", train=30), run, train__steps=9)
    for split, count in {"train": 101, "val": 23}.items():
        samples = feature_samples(count, int(split == "val"))
        write_tar(tmp_path / "other" / f"{split}-000.tar", ({**s, "rgb.npy": 2 * s["rgb.npy"]} for s in samples))
    with pytest.raises(GatepoolError, match="holds other samples"):
        train_small(tmp_path / "other", run, train__steps=9)
    with pytest.raises(GatepoolError, match=r"has finished, so train\.lr"):
        train_small(features, run, train__lr=0.5)
    with locked(run), pytest.raises(GatepoolError, match="another process is writing"):
        train_small(features, run, train__steps=9)
    assert (run / "run.json").read_text() == before
    assert train_small(shutil.copytree(features, tmp_path / "moved"), run, train__steps=9)["steps"] == 9


def test_a_begun_stage_keeps_its_trained_parts(features, tmp_path):
    train_small(features, tmp_path, stages=[{"steps": 2, "trainable": "*.mixture.*"}])
    with pytest.raises(GatepoolError, match=r"cannot continue with train\.trainable"):
        train_small(features, tmp_path, stages=[{"steps": 4}])


def test_labels_that_never_vary_are_refused(tmp_path):
    write_tar(tmp_path / "a.tar", ({**s, "labels.json": [n % 2, 1 - n % 2]} for n, s in enumerate(feature_samples(20))))
    with pytest.raises(GatepoolError, match="the same labels"):
        train_small(tmp_path, tmp_path / "run")


class Exploding(Logistic):
    def forward(self, inputs):
        return super().forward(inputs) * np.nan


def test_updates_that_stay_non_finite_stop_the_run(features, tmp_path):
    own = {"model__name": f"{__name__}:Exploding", "model__options": {"source": "rgb"}}
    with pytest.raises(GatepoolError, match="3 updates in a row were not finite"):
        train_small(features, tmp_path, train__max_skipped=3, **own)


def test_a_newer_run_is_refused(features, tmp_path):
    train_small(features, tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(GatepoolError, match="format 2"):
        gatepool.evaluate(tmp_path)
