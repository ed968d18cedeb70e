import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image

import gatepool
from gatepool import GatepoolError
from gatepool.data.dataset import Dataset
from gatepool.engine import extraction
from gatepool_launch.cli import main
from tests.support import loader_for, on_ranks, read_whole, train_small


def pictures(count, split, seed=0):
    random = np.random.default_rng(seed)
    for number in range(count):
        picture = Image.fromarray(random.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize((32, 32))
        about = {
            "label": number % 3,
            "group": f"{split}{number // 2}",
            "split": split,
            "caption": ["One.", str(number)],
        }
        yield {"image": picture if number % 9 else None, "size": [number, 1.5], **about}


@pytest.fixture(scope="module")
def stills(tmp_path_factory):
    gatepool.pack(pictures(40, "train"), folder := tmp_path_factory.mktemp("stills"), workers=1)
    return folder


def test_a_model_of_features_predicts_on_a_raw_clip_as_on_its_features(
    clips, packed_clips, pretrained, tmp_path, capsys
):
    encoders = [f"video={pretrained / 'dinov2'}", f"audio={pretrained / 'wav2vec2'}"]
    assert (
        main(["extract", str(packed_clips), str(tmp_path / "data"), *encoders, "pca=6", "quantise=true", "--json"]) == 0
    )
    modalities = json.loads(capsys.readouterr().out)["modalities"]
    assert [(each["width"], each["dtype"]) for each in modalities.values()] == [(6, "uint8")] * 2

    train_small(tmp_path / "data", tmp_path / "run")
    stored = gatepool.predict(tmp_path / "run", tmp_path / "data")[-1]
    raw = gatepool.predict(tmp_path / "run", clips.parent / stored["input"])[0]
    scores = [[label["score"] for label in each["labels"]] for each in (raw, stored)]
    assert scores[0] == pytest.approx(scores[1], abs=2e-3)
    assert gatepool.evaluate(tmp_path / "run", data=packed_clips) == pytest.approx(
        gatepool.evaluate(tmp_path / "run"), abs=0.02
    )

    gatepool.extract(packed_clips, tmp_path / "other", {"video": pretrained / "vit"}, pca=6)
    with pytest.raises(GatepoolError, match="other encoders"):
        gatepool.evaluate(tmp_path / "run", data=tmp_path / "other")
    before, after = (read_whole(loader_for(data, "val")).inputs["audio"] for data in (packed_clips, tmp_path / "other"))
    torch.testing.assert_close(before, after)


def test_all_else_is_kept_and_the_fit_sees_only_training_samples(stills, pretrained, tmp_path):
    gatepool.extract(stills, tmp_path / "data", {"image": pretrained / "resnet"}, pca=5)
    raw, extracted = Dataset(stills), Dataset(tmp_path / "data")
    for name in ("train", "val"):
        old, new = raw.split(name), extracted.split(name)
        assert np.array_equal(old.rows, new.rows)
        assert old.index.texts("caption", old.rows) == new.index.texts("caption", new.rows)
    before, after = (read_whole(loader_for(data)) for data in (stills, tmp_path / "data"))
    torch.testing.assert_close((before.labels, before.inputs["size"]), (after.labels, after.inputs["size"]))
    cells = after.inputs["image"]
    assert torch.equal(cells.lengths, 16 * before.inputs["image"].lengths)
    rows = extracted.split("train").rows
    torch.testing.assert_close(cells.dense()[rows][cells.mask[rows]].T.cov(), torch.eye(5), rtol=0, atol=3e-3)


def extract(data, out, encoder):
    return gatepool.extract(data, out, {"image": encoder}, quantise=True, batch=1)


def test_two_ranks_finish_what_one_began_and_a_new_split_is_added(stills, pretrained, tmp_path, monkeypatch):
    encoder, source = pretrained / "resnet", shutil.copytree(stills, tmp_path / "source")
    expected = extract(source, tmp_path / "whole", encoder)
    with monkeypatch.context() as patch:
        keep = extraction.keep_receipt
        patch.setattr(extraction, "keep_receipt", lambda job, scan: keep(job, scan) if not job.span.start else 1 / 0)
        with pytest.raises(ZeroDivisionError):
            extract(source, tmp_path / "broken", encoder)
    first = (tmp_path / "broken" / "train-000000.tar").stat()
    assert on_ranks(2, extract, source, tmp_path / "broken", encoder)[0] == expected
    assert (tmp_path / "broken" / "train-000000.tar").stat().st_mtime_ns == first.st_mtime_ns

    gatepool.pack(pictures(4, "test", seed=1), source, workers=1)
    grown = extract(source, tmp_path / "whole", encoder)
    assert (list(grown.splits), grown.modalities) == (["train", "test"], expected.modalities)
    with pytest.raises(GatepoolError, match="other samples, encoders or settings"):
        gatepool.extract(source, tmp_path / "whole", {"image": encoder})


def test_the_launchers_take_it(capsys):
    assert main(["launch", "slurm", "--dry-run", "--", "extract", "data", "out", "image=microsoft/resnet-50"]) == 0
    assert "requeue" in capsys.readouterr().out


def test_an_encoder_whose_weights_have_changed_is_refused(stills, pretrained, tmp_path):
    encoder = shutil.copytree(pretrained / "dinov2", tmp_path / "encoder")
    gatepool.extract(stills, tmp_path / "data", {"image": encoder}, grid=1)
    train_small(tmp_path / "data", tmp_path / "run")
    weights = encoder / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-4] + bytes(4))
    with pytest.raises(GatepoolError, match="has other weights"):
        gatepool.predict(tmp_path / "run", stills)


@pytest.mark.parametrize(
    ("encoders", "settings", "message"),
    [
        ({}, {}, "name a modality"),
        ({"imag": "resnet"}, {}, "did you mean 'image'"),
        ({"size": "resnet"}, {}, "stored features"),
        ({"image": "resnet"}, {"pca": 13}, "too many"),
        ({"image": "resnet"}, {"quantize": True}, "did you mean 'quantise'"),
    ],
)
def test_mistakes_leave_nothing_behind(encoders, settings, message, stills, pretrained, tmp_path):
    with pytest.raises(GatepoolError, match=message):
        gatepool.extract(
            stills, tmp_path / "data", {name: pretrained / each for name, each in encoders.items()}, **settings
        )
    assert not (tmp_path / "data").exists()
