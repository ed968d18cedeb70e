import shutil

import numpy as np
import pytest
import torch

import gatepool
from gatepool import GatepoolError, Stopped
from gatepool.engine.saved import Saved
from tests.support import assert_same_run, feature_samples, last_checkpoint, stopping_after, train_small, write_tar

SHORT = {"train.steps": 4, "train.batch": 8, "train.precision": "fp32"}
HEAD = ("model.mixture.", "model.class_gate.")


@pytest.fixture(scope="module")
def parent(features, tmp_path_factory):
    train_small(features, run := tmp_path_factory.mktemp("parent"), train__steps=60, train__validate_every=60)
    gatepool.export(run, run / "export")
    return run / "export"


def relabelled(folder, names, fields=("rgb.npy", "audio.npy")):
    """The first label of each sample, under another name."""
    folder.mkdir()
    for split, seed in (("train", 5), ("val", 6)):
        samples = (
            {k: v for k, v in each.items() if k in ("__key__", *fields)}
            | {"cls": names[each["labels.json"][0]].encode()}
            for each in feature_samples(40, seed)
        )
        write_tar(folder / f"{split}.tar", samples)
    return folder


def moved(parent, run):
    before, after = Saved(parent).best()[0], last_checkpoint(run)
    return {n for n in after if before[n].shape != after[n].shape or not torch.equal(before[n], after[n])}


def test_a_new_head_learns_on_a_frozen_body_what_it_cannot_on_an_untrained_one(parent, features, tmp_path):
    data, settings = relabelled(tmp_path / "data", "xyz"), SHORT | {"train.steps": 40, "train.trainable": "head"}
    tuned = gatepool.train(parent, settings, data=data, out=tmp_path / "tuned")
    assert all(name.startswith(HEAD) for name in moved(parent, tmp_path / "tuned"))
    assert gatepool.load(tmp_path / "tuned").classes == ["x", "y", "z"]
    train_small(features, tmp_path / "blank", train__steps=1, train__lr=1e-9)
    assert tuned["top1"] > 0.9 > gatepool.train(tmp_path / "blank", settings, data=data, out=tmp_path / "poor")["top1"]


def test_the_head_is_kept_only_for_the_same_classes(parent, features, tmp_path):
    settings = SHORT | {"train.trainable": "projection"}
    gatepool.train(parent, settings, data=features, out=tmp_path / "same")
    assert not any(name.startswith(HEAD) for name in moved(parent, tmp_path / "same"))
    renamed = [each | {"labels.json": ["abcdef"[n] for n in each["labels.json"]]} for each in feature_samples(40)]
    gatepool.train(parent, settings, data=write_tar(tmp_path / "six.tar", renamed), out=tmp_path / "other")
    assert "model.mixture.gates.weight" in moved(parent, tmp_path / "other")


def test_parts_are_frozen_or_move_at_their_own_rates(parent, features, tmp_path):
    settings = SHORT | {
        "train.steps": 1,
        "train.lr": 0.01,
        "train.frozen": "pooling.of_rgb",
        "train.rates.hidden_gate.linear": 0.5,
    }
    gatepool.train(parent, settings, data=features, out=tmp_path)
    before, after = Saved(parent).best()[0], last_checkpoint(tmp_path)
    # Adam's first step is the rate itself.
    steps = {"mixture.gates": 0.01, "hidden_gate.linear": 0.005, "projection.0": 0.01, "pooling.of_rgb.frame_norm": 0}
    for part, step in steps.items():
        assert (after[f"model.{part}.weight"] - before[f"model.{part}.weight"]).abs().max() == pytest.approx(
            step, rel=0.01
        )
    assert not any("of_rgb" in name for name in moved(parent, tmp_path))


def test_a_model_tuned_without_audio_never_listens_to_it(parent, features, tmp_path):
    gatepool.train(parent, SHORT, data=relabelled(tmp_path / "data", "xyz", ["rgb.npy"]), out=tmp_path / "run")
    gatepool.export(tmp_path / "run", tmp_path / "model", onnx=True)
    rgb, audio = np.ones((2, 9), "f4"), np.full((3, 5), 200, "u1")
    silent, loud = (gatepool.predict(tmp_path / "model", {"rgb": rgb, "audio": each}) for each in (None, audio))
    assert silent == loud
    gatepool.train(tmp_path / "model", SHORT, data=features, out=tmp_path / "again")
    assert list(gatepool.load(tmp_path / "again").schema.taken) == ["rgb"]


def test_a_regression_head_keeps_its_units(tmp_path):
    for name, values in (("wide", np.linspace(0, 10, 40)), ("narrow", np.linspace(8, 10, 40))):
        gatepool.pack(({"x": [value], "y": value} for value in values), tmp_path / name, targets="y", workers=1)
    gatepool.train("early-fusion", SHORT, data=tmp_path / "wide", out=tmp_path / "first")
    still = SHORT | {"train.lr": 1e-9, "train.trainable": "head"}
    gatepool.train(tmp_path / "first", still, data=tmp_path / "narrow", out=tmp_path / "second")
    first, second = (gatepool.predict(tmp_path / name, {"x": [8.0]})[0]["values"] for name in ("first", "second"))
    assert first == pytest.approx(second)


def test_it_resumes_after_its_parent_has_gone(parent, tmp_path):
    data, copy = relabelled(tmp_path / "data", "xyz"), shutil.copytree(parent, tmp_path / "parent")
    gatepool.train(copy, SHORT, data=data, out=tmp_path / "whole")
    with stopping_after(2), pytest.raises(Stopped):
        gatepool.train(copy, SHORT, data=data, out=tmp_path / "cut")
    shutil.rmtree(copy)
    gatepool.train(tmp_path / "cut/config.yaml")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_a_captioner_keeps_its_words_and_learns_new_ones(tmp_path):
    small = SHORT | {"model.width": 8, "model.word_width": 8, "train.lr": 0.03}
    for name, texts in (("old", ["a cat sits", "a dog runs"]), ("new", ["a yak sits", "a bee runs"])):
        samples = ({"video": np.eye(2, dtype="f4")[n % 2], "caption": texts[n % 2]} for n in range(20))
        gatepool.pack(samples, tmp_path / name, workers=1)
    gatepool.train("mean-pool-lstm", small, data=tmp_path / "old", out=tmp_path / "first")
    longer = small | {"train.steps": 200, "train.validate_every": 200}
    gatepool.train(tmp_path / "first", longer, data=tmp_path / "new", out=tmp_path / "second")
    old, new = (gatepool.load(tmp_path / name) for name in ("first", "second"))
    assert new.schema.captions.width == old.schema.captions.width + 2
    assert new.predict({"video": [0.0, 1.0]})[0]["caption"] == "a bee runs"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model.clusters": 5}, r"do not fit, with model.clusters \[3\] -> \[5\]"),
        ({"modalities": "depth"}, "unknown modality 'depth'"),
        ({"train.frozen": "poolin"}, "'poolin' matches none of the model's parts: pooling, projection"),
        ({"model.encoders.rgb": "a:B"}, "cannot change in fine-tuning"),
        ({"train.frozen": "*"}, "leave nothing to train"),
        ({"model.name": "early-fusion"}, "has no part of this one"),
    ],
)
def test_what_does_not_fit_is_named(changes, message, parent, features, tmp_path):
    with pytest.raises(GatepoolError, match=message):
        gatepool.train(parent, SHORT | changes, data=features, out=tmp_path)


def test_a_run_is_not_tuned_over_itself(parent, features):
    with pytest.raises(GatepoolError, match="would overwrite"):
        gatepool.train(parent.parent, data=features, out=parent.parent)
