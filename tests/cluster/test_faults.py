"""Real ranks that are killed, signalled and stalled."""

import json
import random
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
import torch

from gatepool.parallel import rank
from gatepool.tasks.classification import Classification
from tests.hosts import until
from tests.support import ROOT, SMALL, arguments, assert_same_run, last_logged_step, logged, start_ranks, train_small

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="forks its ranks, and needs two")

STEPS = 100
SETTINGS = {
    "train__steps": STEPS,
    "train__checkpoint_every": 3,
    "train__validate_every": 20,
    "train__zero": 2,
    "train__wide": 500,
    "model__hidden": 200,
    "model__dropout": 0.2,
    "input__features__frames": 3,
}


def start_training(data, out, sitting):
    return start_ranks(2, f"{out}-{sitting}", partial(train_small, data, out, **SETTINGS))


def finish(ranks):
    for process in ranks:
        process.join()
    return [process.exitcode for process in ranks]


def test_twenty_kills_change_nothing(features, tmp_path):
    def half_written():
        return [path for path in out.glob("checkpoints/*") if not (path / "checkpoint.json").exists()]

    assert finish(start_training(features, tmp_path / "whole", 0)) == [0, 0]
    chance, out, during_a_save = random.Random(0), tmp_path / "killed", 0
    for sitting, step in enumerate(sorted(chance.sample(range(STEPS - 20), 20))):
        ranks = start_training(features, out, sitting)
        if sitting % 5 == 4:
            time.sleep(chance.uniform(0, 0.4))  # While it starts and loads.
        else:
            step = max(step, last_logged_step(out) + 1)
            until(lambda: last_logged_step(out) >= step)  # noqa: B023
            while sitting % 2 and not any(out.glob("checkpoints/*/.*")):
                assert ranks[0].is_alive()
        for process in ranks if sitting % 2 else chance.sample(ranks, 1):
            process.kill()
        during_a_save += bool(half_written())
        time.sleep(0.1)
        for process in ranks:
            process.kill()
        assert -signal.SIGKILL in finish(ranks)
    assert finish(start_training(features, out, "last")) == [0, 0]
    assert during_a_save >= 3
    assert not half_written()
    assert_same_run(tmp_path / "whole", out)
    assert logged(out, "loss") == logged(tmp_path / "whole", "loss")
    assert logged(out, "gap", "val") == logged(tmp_path / "whole", "gap", "val")


def launch(data, out, **changes):
    settings = arguments(SMALL | {"train.steps": 10**6, "train.validate_every": 10**6} | changes)
    words = ["launch", "local", "--procs", "2", "--", "train", "gated-netvlad", f"data={data}", f"out={out}", *settings]
    return subprocess.Popen(
        [sys.executable, "-m", "gatepool_launch", *words], stderr=subprocess.PIPE, text=True, cwd=ROOT
    )


def ranks_of(launcher):
    return sorted(psutil.Process(launcher.pid).children(), key=lambda process: process.environ()["RANK"])


def test_a_signal_to_one_rank_or_to_the_launcher_saves_on_all(features, tmp_path):
    step = 0
    for number, receiver in ((signal.SIGUSR1, lambda job: ranks_of(job)[1]), (signal.SIGTERM, lambda job: job)):
        with launch(features, tmp_path) as job:
            until(lambda: last_logged_step(tmp_path) > step + 5)  # noqa: B023
            receiver(job).send_signal(number)
            errors = job.communicate()[1]
        assert job.returncode == 128 + number
        assert (f"from step {step}" in errors) == bool(step)
        step = last_logged_step(tmp_path)
        assert f"saved step {step}" in errors
        saved = json.loads((tmp_path / f"checkpoints/step-{step:09d}/checkpoint.json").read_text())
        assert saved["progress"]["positions"] == {"data": 12 * step}
    assert logged(tmp_path, "step") == list(range(1, step + 1))


class Hanging(Classification):
    steps = 0

    def forward(self, batch):
        Hanging.steps += 1
        if Hanging.steps > 3 and rank() == 1:
            time.sleep(600)
        return super().forward(batch)


def test_a_stall_names_its_rank_and_leaves_no_process(features, tmp_path):
    with launch(features, tmp_path, task=f"{__name__}:Hanging", stall_seconds=5) as job:
        until(lambda: last_logged_step(tmp_path))
        ranks = ranks_of(job)
        errors = job.communicate()[1]
    assert job.returncode == 1
    assert "stalled for 5 seconds (stall_seconds): rank 1 on " in errors
    assert "rank 0" not in errors
    assert not any(process.is_running() for process in ranks)
