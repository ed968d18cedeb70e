import math
import os

import pytest
import torch

from gatepool.config import TrainConfig, load_config
from gatepool.data.dataset import Dataset
from gatepool.data.loader import Loader
from gatepool.engine.progress import Progress
from gatepool.engine.schedule import Schedule
from gatepool.engine.scoring import task_with
from gatepool.engine.stepper import Stepper
from gatepool.parallel import local_device, rank, world_size
from tests.support import SMALL, on_ranks

STEPS, BROKEN_STEP = 5, 2
SETTINGS = SMALL | {
    "train.batch": 24,
    "model.clusters": 5,
    "train.weight_decay": 0.1,
    "train.penalty": 0.05,
    "train.sync_norm": True,
    "train.accumulate": 2,
}


def prepared(data, changes, ranks, own):
    """A new task, and each step's micro-batches for rank `own` of `ranks`. One sample of one step is NaN."""
    config, dataset = load_config("gated-netvlad", SETTINGS | changes | {"data": "", "out": ""}), Dataset(data)
    split, size = dataset.split("train"), config.train.rank_batch(ranks)
    schema = split.schema(split.modalities(None))
    torch.manual_seed(0)
    stream = Loader(split, schema, config.input, local_device()).shuffled(0, own * size, size, ranks * size)
    steps = [[next(stream), next(stream)] for _ in range(STEPS)]
    if own == ranks - 1:
        steps[BROKEN_STEP][0].inputs["rgb"].values[-1, 0, 0] = math.nan
    return config.train, task_with(None, schema, config, local_device()), steps


def with_plain_torch(data, changes):
    settings, task, steps = prepared(data, changes, 1, 0)
    named = dict(task.named_parameters())
    groups = [{"params": [w], "weight_decay": settings.weight_decay * (w.dim() > 1)} for w in named.values()]
    adam = torch.optim.AdamW(groups, settings.lr)
    for number, batches in enumerate(steps):
        adam.zero_grad()
        squares = sum(named[f"model.mixture.{part}.weight"].square().sum() for part in ("gates", "experts"))
        (sum(task(batch)["cross_entropy"] for batch in batches) / 2 + settings.penalty * squares / 2).backward()
        for weight in named.values():
            torch.nn.utils.clip_grad_norm_(weight, settings.clip or math.inf)
        if number != BROKEN_STEP:
            adam.step()
    return task.state_dict(), {name: adam.state[weight]["exp_avg"] for name, weight in named.items()}


def with_the_engine(data, cases):
    results = []
    for changes in cases:
        settings, task, steps = prepared(data, changes, world_size(), rank())
        stepper = Stepper(task, settings, local_device())
        assert bool(stepper.wide) == bool(settings.wide)
        for batches in steps:
            stepper.step(batches, settings.lr)
        results.append((stepper.weights(), dict(stepper.update.moments()), stepper.update.skipped.tolist()))
        stepper.close()
    return results


def as_nodes(size, function, *arguments):
    os.environ["LOCAL_WORLD_SIZE"] = str(size)
    return function(*arguments)


@pytest.mark.parametrize(("nodes", "size"), [(1, 1), (1, 3), (2, 1), (2, 2)])
def test_every_zero_stage_and_the_wide_layer_update_as_plain_torch_does(features, nodes, size):
    # Clipping would hide a gradient of the wrong scale, so the moments are compared without it too.
    cases = [
        {"train.zero": stage, "train.clip": clip, "train.wide": wide}
        for stage in range(4)
        for clip, wide in [(0.05, None), (None, None), (0.05, 1), (None, 1)]
    ]
    results = on_ranks(nodes * size, as_nodes, size, with_the_engine, features, cases)[-1]
    for changes, (weights, moments, skipped) in zip(cases, results, strict=True):
        expected_weights, expected_moments = with_plain_torch(features, changes)
        assert (skipped, moments["steps"]) == ([1, 0], STEPS - 1), changes
        assert weights.keys() == expected_weights.keys()
        for name, expected in expected_weights.items():
            assert (weights[name] - expected).norm() <= 1e-4 * expected.norm(), (changes, name)
        for name, expected in expected_moments.items():
            assert (moments[f"{name}/exp_avg"] - expected).norm() <= 1e-4 * expected.norm(), (changes, name)


def rate(settings, step, samples=1000):
    progress = Progress(stage_step=step, positions={"data": step * settings.batch})
    return Schedule(settings, samples).learning_rate(progress)


def test_the_published_schedule_drops_every_fifty_thousand_steps():
    settings = load_config("gated-netvlad-yt8m", {"data": "", "out": ""}).train
    found = [rate(settings, step, 4_906_660) for step in (0, 49_999, 50_000, 100_000)]
    assert found == pytest.approx([2e-4, 2e-4, 1.6e-4, 1.28e-4])


def test_the_cosine_schedule_warms_up_and_ends_near_zero():
    settings = TrainConfig(lr=1, steps=100, warmup=0.04)
    assert [rate(settings, step) for step in (0, 3, 50, 99)] == pytest.approx([0.25, 1, 0.5, 0], abs=0.005)
