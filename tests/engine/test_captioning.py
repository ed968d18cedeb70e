"""Captioning from end to end, on sequences that show who does what to whom."""

import itertools
import json

import numpy as np
import pytest
from PIL import Image

import gatepool
from gatepool import GatepoolError
from gatepool_launch.cli import main
from tests.support import assert_same_run, logged, on_ranks, stopping_after

SCENES = list(itertools.product(["man", "dog"], ["chases", "sees", "feeds"], ["man", "dog", ""]))
RECIPES = ["mean-pool-lstm", "show-attend-tell", "aoanet", "fgm"]


def sentence(scene):
    return f"a {scene[0]} {scene[1]}" + f" the {scene[2]}" * bool(scene[2])


@pytest.fixture(autouse=True)
def without_meteor(monkeypatch):
    """Its Java program takes seconds to start."""
    monkeypatch.setattr("shutil.which", lambda *_: None)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    folder, random, rows, stills = tmp_path_factory.mktemp("scenes"), np.random.default_rng(0), [], []
    meanings = [{word: random.normal(size=8) for word in dict.fromkeys(words)} for words in zip(*SCENES, strict=True)]
    for number, scene in enumerate(SCENES * 4):
        shown = np.array([own[word] for own, word in zip(meanings, scene, strict=True)] + [np.zeros(8)] * (number % 2))
        np.savez(folder / f"{number:012d}.npz", video=shown + random.normal(size=shown.shape) / 20)
        split = "train" if number >= len(SCENES) else "val"
        rows.append(f"{number:012d}.npz,{split},{','.join(scene)},{sentence(scene).title()}.")
        stills.append({"image": shown, "caption": [sentence(scene), "look at that"]})
    (folder / "t.csv").write_text("\n".join(["path,split,subject,verb,object,caption", *rows]))
    gatepool.pack(folder / "t.csv", folder / "videos", labels=["subject", "verb", "object"], workers=1)
    gatepool.pack(stills, folder / "images", workers=1)
    return folder


def train(recipe, scenes, out, steps, source=False, model=(), **changes):
    """`steps` are those of pretraining, training and self-critical training."""
    model = {"width": 16, "word_width": 16, "dropout": 0, "pooled_dropout": 0, "word_dropout": 0, **dict(model)}
    settings = {"batch": 8, "lr": 0.02, "validate_every": 999, "log_every": 1, "precision": "fp32"} | changes
    stages = {f"stages.{number}.steps": count for number, count in enumerate(steps[: 2 + (recipe == "aoanet")])}
    if recipe == "fgm":
        model["template"], stages = {"subject": "a {}", "object": "the {}"}, {"train.steps": steps[1]}
    more = {"source": scenes / "images"} if source else {}
    settings = {"model": model, "train": settings, "input.text.captions": 2, "decode.words": 7}
    return gatepool.train(recipe, settings | stages, data=scenes / "videos", out=out, **more)


@pytest.mark.parametrize(
    ("recipe", "model"), [*((each, {}) for each in RECIPES), ("mean-pool-lstm", {"pooling": "netvlad", "clusters": 8})]
)
def test_it_learns_and_is_scored_as_it_was_validated(recipe, model, scenes, tmp_path):
    result = train(recipe, scenes, tmp_path, [1, 300 if model else 160, 3], model=model)
    assert result["bleu4"] > 90
    assert gatepool.evaluate(tmp_path, batch=5)["cider"] == pytest.approx(result["cider"])
    assert gatepool.predict(tmp_path, scenes / f"{1:012d}.npz")[0]["caption"] == "a man chases the dog"


@pytest.mark.parametrize("baseline", ["samples", "greedy"])
def test_self_critical_training_raises_cider(baseline, scenes, tmp_path):
    gatepool.train(
        "mean-pool-lstm",
        {
            "model": {"width": 16, "word_width": 16, "baseline": baseline},
            "train.validate_every": 999,
            "decode": {"words": 7, "beam": 1},
        },
        stages=[{"steps": 20, "lr": 0.02}, {"task": "self-critical", "steps": 60, "lr": 0.01}],
        data=scenes / "videos",
        out=tmp_path,
    )
    before, after = logged(tmp_path, "cider", "val")
    assert after > 1.2 * before


def test_pretraining_shares_a_vocabulary_and_resumes_within_any_stage(scenes, tmp_path):
    constant = {"source": True, "schedule": "constant", "warmup": 0}
    train("aoanet", scenes, tmp_path / "whole", [4, 4, 4], **constant)
    for steps in (2, 4, 4):
        with pytest.raises(gatepool.Stopped), stopping_after(steps):
            train("aoanet", scenes, tmp_path / "broken", [4, 4, 4], **constant)
    train("aoanet", scenes, tmp_path / "broken", [4, 4, 4], **constant)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    tokeniser = json.loads((tmp_path / "whole" / "run.json").read_text())["data_schema"]["captions"]["tokeniser"]
    assert {"look", "chases"} <= json.loads(tokeniser)["model"]["vocab"].keys()


def train_and_score(scenes, out):
    results = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("shutil.which", lambda *_: None)
        for recipe, zero in zip(RECIPES, [0, 2, 3, 1], strict=True):
            train(recipe, scenes, run := out / recipe, [2, 2, 2], recipe != "fgm", zero=zero, lr=1e-3)
            results.append((logged(run, "loss"), gatepool.evaluate(run, batch=4)))
    return results


def test_two_ranks_give_one_ranks_result(scenes, tmp_path):
    expected = train_and_score(scenes, tmp_path / "one")
    found, _ = on_ranks(2, train_and_score, scenes, tmp_path / "two")
    for recipe, (losses, metrics), wanted in zip(RECIPES, found, expected, strict=True):
        assert losses[:4] == pytest.approx(wanted[0][:4], rel=2e-3), recipe  # Each rank samples its own sentences.
        assert metrics == pytest.approx(gatepool.evaluate(tmp_path / "two" / recipe)), recipe


def test_captions_of_raw_pictures_are_exported_sampled_and_drawn(tmp_path, capsys):
    for number, colour in enumerate(["red", "blue"] * 6):
        Image.new("RGB", (80, 64), colour).save(tmp_path / f"{number:012d}.jpg")
    rows = [f"{number:012d}.jpg,it's $ {['red', 'blue'][number % 2]}" for number in range(12)]
    (tmp_path / "t.csv").write_text("\n".join(["path,caption", *rows]))
    gatepool.pack(tmp_path / "t.csv", tmp_path / "data", workers=1)
    settings = {
        "model": {"width": 16, "word_width": 16, "encoder_width": 8},
        "train": {"steps": 40, "lr": 0.02, "validate_every": 99},
    }
    gatepool.train("show-attend-tell", settings, data=tmp_path / "data", out=(run := tmp_path / "run"))

    options = ["--draw", str(tmp_path / "drawn"), "--coco", str(tmp_path / "coco.json"), "--beam", "1"]
    assert main(["predict", str(run), str(picture := tmp_path / f"{7:012d}.jpg"), *options]) == 0
    assert "it's $ blue" in capsys.readouterr().out
    assert json.loads((tmp_path / "coco.json").read_text()) == [{"image_id": 7, "caption": "it's $ blue"}]
    assert Image.open(tmp_path / "drawn" / f"0001-{7:012d}.png").width == 1000
    assert len({each["caption"] for each in gatepool.predict(run, [picture] * 5, temperature=9)}) > 1
    with pytest.raises(GatepoolError, match="holds classes"):
        gatepool.evaluate(run, kaggle=tmp_path / "kaggle.csv")
