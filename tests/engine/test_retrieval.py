"""Retrieval from end to end, on items that show a colour in one region and a shape in another."""

import itertools
import json

import numpy as np
import pytest
import torch

import gatepool
from gatepool import GatepoolError
from gatepool.config.loading import read_recipe
from gatepool.engine.checkpoint import WEIGHTS, Checkpoints
from gatepool_launch.cli import main
from tests.support import logged, on_ranks

THINGS = list(itertools.product(["red", "green", "blue"], ["round", "square", "flat"], ["up", "down"]))
RECIPES = ["vsepp", "scan", "imram", "sgraf", "vilbert"]
MEANINGS = dict(zip(dict.fromkeys(np.ravel(THINGS)), np.eye(8, dtype="f4"), strict=True))


def regions(thing, seed):
    random = np.random.default_rng(seed)
    shown = [MEANINGS[word] for word in thing] + [np.zeros(8, "f4")] * (seed % 2)
    return random.permutation(shown) + random.normal(size=(len(shown), 8)).astype("f4") / 20


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    samples = [
        {
            "features": regions(thing, number),
            "caption": ["The {} {} thing moves {}.".format(*thing), "{2}, {1} {0}".format(*thing)][: 1 + number % 2],
            "label": thing[0],
            "key": " ".join([*thing, str(number)]),
            "split": "train" if number >= len(THINGS) else "val",
        }
        for number, thing in enumerate(THINGS * 4)
    ]
    gatepool.pack(samples, folder := tmp_path_factory.mktemp("things"), workers=1)
    return folder


def train(recipe, data, out, pretrained, steps, **changes):
    model = {"width": 16, "word_width": 8, "similarity_width": 8, "dropout": 0, "pooled_dropout": 0, "word_dropout": 0}
    model |= {"encoders": {"caption": str(pretrained / "bert")}} if "vilbert" in recipe else {}
    settings = {"batch": 16, "lr": 0.01, "pretrained_lr": 1, "validate_every": 999, "log_every": 1, "precision": "fp32"}
    stages = {"stages": read_recipe("scan")["stages"]} if recipe == "sgraf" else {}  # So that both losses run.
    stages |= {f"stages.{number}.steps": count for number, count in enumerate(steps)}
    return gatepool.train(recipe, {"model": model, "train": settings | changes, **stages}, data=data, out=out)


@pytest.mark.parametrize("recipe", RECIPES)
def test_it_learns_and_is_scored_as_it_was_validated(recipe, data, pretrained, tmp_path):
    result = train(recipe, data, tmp_path, pretrained, [10, 300] if recipe == "vilbert" else [40, 20])
    assert result["rsum"] > 500
    assert gatepool.evaluate(tmp_path, batch=5)["rsum"] == pytest.approx(result["rsum"])


def test_vilbert_is_fine_tuned_to_classify(data, pretrained, tmp_path):
    assert train("vilbert-classifier", data, tmp_path, pretrained, [5, 40])["top1"] == 1
    assert gatepool.predict(tmp_path, data)[-1]["labels"][0]["label"] == "blue"
    np.save(tmp_path / "item.npy", regions(THINGS[0], 0))
    with pytest.raises(GatepoolError, match="has no caption"):
        gatepool.predict(tmp_path, tmp_path / "item.npy")


def train_resume_and_score(data, out, pretrained, sittings):
    results = []
    for recipe, zero in zip(RECIPES, [0, 1, 3, 3, 3], strict=True):
        for steps in sittings:
            changes = {"zero": zero if steps == 2 else 0, "schedule": "constant", "warmup": 0, "lr": 1e-3}
            train(recipe, data, run := out / recipe, pretrained, [2, steps], **changes)
        results.append((logged(run, "loss"), gatepool.evaluate(run), gatepool.search(run, data, ["red flat", "up"])))
    return results


def test_two_ranks_that_resume_give_one_ranks_result(data, pretrained, tmp_path):
    expected = train_resume_and_score(data, tmp_path / "one", pretrained, [3])
    found, _ = on_ranks(2, train_resume_and_score, data, tmp_path / "two", pretrained, [2, 3])
    for recipe, (losses, metrics, answers), wanted in zip(RECIPES, found, expected, strict=True):
        if recipe != "vilbert":  # Its masks are drawn by each rank.
            assert losses == pytest.approx(wanted[0], rel=2e-3), recipe
        assert len(losses) == 5
        assert metrics == pytest.approx(gatepool.evaluate(tmp_path / "two" / recipe)), recipe
        assert [len(each["matches"]) for each in answers] == [5, 5]


def test_queries_embeddings_and_ensembles(data, pretrained, tmp_path, capsys):
    for recipe in ("vsepp", "scan"):
        train(recipe, data, tmp_path / recipe, pretrained, [40, 20])
    run, thing = tmp_path / "scan", ("green", "flat", "up")
    np.save(item := tmp_path / "item.npy", regions(thing, 99))
    (lines := tmp_path / "lines.txt").write_text("down, round red\n\nup, flat green\n")

    queries = ["--query", "The green flat thing moves up", "--query", str(item)]
    assert main(["predict", str(run), str(data), *queries, "--with", str(tmp_path / "vsepp"), "--json"]) == 0
    by_text, by_item = (each["matches"][0] for each in json.loads(capsys.readouterr().out)["predictions"])
    assert by_text["input"].startswith("green flat up")
    assert all(word in by_item["caption"] for word in thing)
    assert gatepool.search(run, lines, item)[0]["matches"][0]["caption"] == "up, flat green"
    assert gatepool.search(run, item, [item, item], top=3)[1]["matches"] == [
        {"input": str(item), "score": pytest.approx(1)}
    ]
    assert np.linalg.norm(gatepool.predict(run, item)[0]["embedding"]) == pytest.approx(1)
    with pytest.raises(GatepoolError, match="no such file"):
        gatepool.search(run, data, "lost.jpg")


@pytest.mark.parametrize("value", [0, torch.nan])
def test_a_collapsed_or_nan_model_scores_nothing(value, data, pretrained, tmp_path):
    train("scan", data, tmp_path, pretrained, [1, 1])
    checkpoints = Checkpoints(tmp_path)
    progress, weights = checkpoints.progress(2), checkpoints.load(2, WEIGHTS)
    progress.step = progress.best.step = 3
    checkpoints.save(progress, {name: torch.full_like(each, value) for name, each in weights.items()}, {})
    assert gatepool.evaluate(tmp_path)["rsum"] == 0


def test_accumulation_is_refused(data, pretrained, tmp_path):
    with pytest.raises(GatepoolError, match="would not make a larger batch"):
        train("scan", data, tmp_path, pretrained, [1, 1], accumulate=2)
