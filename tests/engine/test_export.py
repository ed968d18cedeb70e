import json
import shutil
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest

import gatepool
from gatepool import GatepoolError
from tests.support import feature_samples, train_small

LOAD = """
import json, sys, torch, gatepool
print(json.dumps(gatepool.load(sys.argv[1]).predict(sys.argv[2])))
assert not {"deepspeed", "ray"} & sys.modules.keys() and not torch.distributed.is_initialized()
"""


@pytest.fixture(scope="module")
def run(features, tmp_path_factory):
    train_small(features, folder := tmp_path_factory.mktemp("run"), train__steps=20)
    return folder


def test_an_export_stands_in_for_its_run_and_loads_without_deepspeed(run, features, tmp_path):
    assert gatepool.export(run, tmp_path / "model")["files"] == ["model.json", "model.safetensors"]
    model, data = (tmp_path / "model").rename(tmp_path / "moved"), features / "test-000.tar"
    assert gatepool.evaluate(model, split="test") == gatepool.evaluate(run, split="test")
    printed = subprocess.run([sys.executable, "-c", LOAD, model, data], stdout=subprocess.PIPE, check=True).stdout
    assert json.loads(printed) == gatepool.predict(run, data)
    assert str(run) not in (model / "model.json").read_text()


def test_an_export_holds_its_extractor(packed_clips, clips, pretrained, tmp_path):
    encoder = shutil.copytree(pretrained / "resnet", tmp_path / "encoder")
    gatepool.extract(packed_clips, tmp_path / "data", {"video": encoder}, pca=4, quantise=True)
    train_small(tmp_path / "data", tmp_path / "run", modalities="video")
    expected = gatepool.predict(tmp_path / "run", clips)
    gatepool.export(tmp_path / "run", tmp_path / "model")
    for name in ("encoder", "run", "data"):
        shutil.rmtree(tmp_path / name)
    assert gatepool.load(tmp_path / "model").predict(clips) == expected

    with pytest.raises(GatepoolError, match="run gatepool extract DATA OUT video="):
        gatepool.train(tmp_path / "model", data=packed_clips, out=tmp_path / "tuned")
    gatepool.extract(packed_clips, tmp_path / "again", {"video": tmp_path / "model"})
    gatepool.train(
        tmp_path / "model", {"train.steps": 1, "train.batch": 4}, data=tmp_path / "again", out=tmp_path / "tuned"
    )
    gatepool.export(tmp_path / "tuned", tmp_path / "second")
    shutil.rmtree(tmp_path / "model")
    assert len(gatepool.predict(tmp_path / "second", clips.parent)) == 27


@pytest.mark.parametrize(("recipe", "changes"), [("gated-netvlad", {}), ("lstm", {}), ("gru", {"model__joined": True})])
def test_onnxruntime_gives_predicts_scores(recipe, changes, features, tmp_path):
    train_small(features, tmp_path / "run", recipe, model__width=6, **changes)
    assert gatepool.export(tmp_path / "run", tmp_path / "model", onnx=True)["onnx_difference"] < 1e-5
    session, model = onnxruntime.InferenceSession(tmp_path / "model/model.onnx"), gatepool.load(tmp_path / "model")
    stored = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    assert dict(zip(stored["classes"], stored["thresholds"], strict=True)) == model.thresholds
    assert b"site-packages" not in (tmp_path / "model/model.onnx").read_bytes()

    for sample in feature_samples(3, seed=7):
        rgb, audio = sample["rgb.npy"], sample.get("audio.npy")
        feed = {"rgb": rgb[None], "rgb_lengths": [len(rgb)], "audio_lengths": [0 if audio is None else len(audio)]}
        (scores,) = session.run(None, feed | {"audio": np.zeros((1, 1, 5), "u1") if audio is None else audio[None]})
        labels = model.predict({"rgb": rgb, "audio": audio}, top=6)[0]["labels"]
        assert scores[0, [each["id"] for each in labels]] == pytest.approx([each["score"] for each in labels], abs=1e-5)


def test_a_failed_export_leaves_nothing_and_none_overwrites(run, packed_clips, tmp_path):
    train_small(packed_clips, tmp_path / "raw", model__encoder_width=8, train__steps=1)
    with pytest.raises(GatepoolError, match="'audio' is sound: extract it first"):
        gatepool.export(tmp_path / "raw", tmp_path / "model", onnx=True)
    assert not (tmp_path / "model").exists()
    with pytest.raises(GatepoolError, match="is not empty"):
        gatepool.export(run, tmp_path / "raw")


def test_an_export_is_checked_when_it_is_opened(run, tmp_path, monkeypatch):
    gatepool.export(run, model := tmp_path / "download")
    text = (model / "model.json").read_text()
    (model / "model.safetensors").write_bytes((model / "model.safetensors").read_bytes()[:-1] + b"x")
    (model / "theirs.py").write_text("raise SystemExit('this ran')")
    monkeypatch.syspath_prepend(tmp_path)
    for old, new, message in [
        ("", "", "its checksum is wrong"),
        ('"format": 1', '"format": 2', "format 2, newer than 1"),
        ('"gated-pooling"', '"download.theirs:Model"', "brings its own code"),
    ]:
        (model / "model.json").write_text(text.replace(old, new))
        with pytest.raises(GatepoolError, match=message):
            gatepool.load(model)


def test_an_export_does_not_repeat_the_command_that_gave_its_data(features, tmp_path):
    train_small(f"pipe:TOKEN=secret cat {features / 'train-000.tar'}", tmp_path / "run")
    gatepool.export(tmp_path / "run", tmp_path / "model")
    assert "secret" not in (tmp_path / "model/model.json").read_text()
    assert gatepool.evaluate(tmp_path / "model", data=features, split="test")["count"] == 37
