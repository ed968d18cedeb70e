"""What holds for every classifier."""

import numpy as np
import pytest
import torch

import gatepool
from gatepool.batch import Batch, Frames
from gatepool.config import load_config, recipes
from gatepool.schema import Modality
from gatepool.tasks import task_class
from tests.models.support import stored, task_for
from tests.support import assert_same_run, feature_samples, logged, on_ranks

SMALL = {"model.clusters": 3, "model.width": 8, "model.encoder_width": 8, "model.norm_momentum": 0.1}


def classifies(recipe):
    config = load_config(recipe, {"data": "", "out": ""})
    return not any("main" in stage for stage in config.stages) and all(
        task_class(config, stage, False).needs == ("labels",) for stage in config.stage_settings()
    )


MODELS = [(recipe, {}) for recipe in recipes() if "yt8m" not in recipe and classifies(recipe)] + [
    ("gated-netvlad", {"model.hidden_activation": True, "model.expert_hidden": 5, "model.pooling": "max"}),
    ("nextvlad", {"model.name": "pooling-mixture", "model.hidden": 16}),
    ("set-transformer", {"model.name": "flat-transformer", "model.set_pooling": "attention"}),
]
every_model = pytest.mark.parametrize(("recipe", "changes"), MODELS)
EVERY_KIND = {"type": stored(6), "sound": Modality(kind="sound"), "video": Modality(kind="pictures")}


def every_kind(lengths):
    shapes = {"type": (9, 6), "sound": (37, 64), "video": (3, 64, 64, 3)}
    inputs = {}
    for (name, shape), own in zip(shapes.items(), torch.tensor(lengths), strict=True):
        values = torch.randint(256, (len(own), *shape), dtype=torch.uint8)
        values[~Frames(values, own).mask] = 0
        inputs[name] = Frames(values / 50 if name == "sound" else values, own)
    return inputs


@every_model
def test_a_prediction_depends_on_neither_the_batch_nor_its_padding(recipe, changes):
    task = task_for(recipe, EVERY_KIND, schema={"has_one_label": True}, **SMALL | changes)
    inputs = every_kind([[9, 0, 4, 1, 0], [37, 22, 0, 1, 0], [3, 1, 2, 0, 0]])
    task.model(inputs)
    with torch.no_grad():
        together, details = task.eval().judge(Batch(inputs, None))
        for row in range(5):
            alone = {
                m: Frames(x.values[row, None, : max(1, x.lengths[row])], x.lengths[row, None])
                for m, x in inputs.items()
            }
            expected = (together[row, None], {name: values[row, None] for name, values in details.items()})
            torch.testing.assert_close(task.judge(Batch(alone, None)), expected)


@every_model
@pytest.mark.parametrize("bf16", [False, True])
def test_every_weight_gets_a_finite_gradient_when_modalities_are_absent(recipe, changes, bf16):
    task = task_for(recipe, EVERY_KIND, schema={"has_one_label": True}, **SMALL | changes)
    with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
        losses = task(Batch(every_kind([[9, 3, 0], [0, 0, 0], [0, 0, 0]]), torch.tensor([[1], [2], [0]])))
    sum(losses.values()).backward()
    assert [name for name, weight in task.named_parameters() if not weight.grad.isfinite().all()] == []
    assert not any(weight.grad.any() for name, weight in task.named_parameters() if ".encoders." in name)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """One label a sample. A third have none, and sound is so rare that a rank's batch often lacks it."""
    samples = [
        {
            "rgb": sample["rgb.npy"],
            "audio": sample.get("audio.npy") if number % 7 == 0 else None,
            "label": sample["labels.json"][0] if number % 3 or number >= 150 else None,
            "split": "train" if number < 150 else "val",
        }
        for number, sample in enumerate(feature_samples(190))
    ]
    gatepool.pack(samples, folder := tmp_path_factory.mktemp("data"), workers=1)
    return folder


def train(data, out, recipe, changes, steps):
    settings = {"model.hidden": 16, "train.batch": 8, "train.lr": 0.02, "train.precision": "fp32", "train.log_every": 1}
    settings |= {"train.steps": steps, "train.validate_every": 1000, "train.schedule": "constant", "train.warmup": 0}
    settings |= {"stages.0.steps": 2} if recipe == "cmml" else {}
    return gatepool.train(recipe, SMALL | settings | changes, data=data, out=out)


@every_model
def test_it_learns_and_is_scored_as_it_was_validated(recipe, changes, data, tmp_path):
    result = train(data, tmp_path, recipe, changes | ({"train.lr": 0.2} if recipe == "tmc" else {}), 60)
    assert result["top1"] > 0.9
    assert gatepool.evaluate(tmp_path)["gap"] == pytest.approx(result["gap"])


def train_resume_and_score(data, out, sittings):
    results = []
    for number, (recipe, changes) in enumerate(MODELS):
        exact = {"model.dropout": 0, "model.pooled_dropout": 0, "train.sync_norm": True, "train.lr": 1e-3}
        for steps, zero in sittings:
            train(data, run := out / str(number), recipe, changes | exact | {"train.zero": zero or number % 4}, steps)
        best = [each["labels"][0]["score"] for each in gatepool.predict(run, data)]
        results.append((logged(run, "loss"), gatepool.evaluate(run)["count"], best))
    return results


def test_two_ranks_that_resume_give_one_ranks_result(data, tmp_path):
    expected = train_resume_and_score(data, tmp_path / "one", [(4, 0)])
    found, _ = on_ranks(2, train_resume_and_score, data, tmp_path / "two", [(2, 0), (4, 1)])
    for model, (losses, count, scores), wanted in zip(MODELS, found, expected, strict=True):
        assert (losses, count) == (pytest.approx(wanted[0], rel=2e-3), 40), model
        assert len(scores) == 190
        assert np.isfinite(scores).all()


def test_both_streams_of_cmml_resume_where_they_were(data, tmp_path):
    train(data, tmp_path / "whole", "cmml", {}, 9)
    for steps in (4, 9):
        train(data, tmp_path / "broken", "cmml", {}, steps)
    assert_same_run(tmp_path / "whole", tmp_path / "broken")
    assert logged(tmp_path / "whole", "loss")[:2] == logged(tmp_path / "whole", "modalities")[:2]
    assert '"consistency"' in (tmp_path / "whole" / "metrics.jsonl").read_text()
