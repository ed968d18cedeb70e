import json
import os
import signal
import subprocess
import sys
import threading

import pytest

import gatepool
from gatepool import GatepoolError, Stopped, locks
from gatepool.engine import checkpoint
from gatepool.locks import locked
from gatepool.storage import copy, locate, names_in, read_bytes, walk
from gatepool.tasks.classification import Classification
from tests.hosts import require, until
from tests.support import SMALL, arguments, assert_same_run, last_logged_step, logged, train_small, upload

EVERY_4 = {"train__checkpoint_every": 4, "model__dropout": 0.2}


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[-5] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("name", "damage", "is_reported"),
    [
        ("checkpoint.json", os.remove, False),
        ("checkpoint.json", lambda path: path.write_bytes(b"\xff{"), True),
        ("weights.safetensors", flip_a_bit, True),
        ("moments.safetensors", lambda path: os.truncate(path, 100), True),
        ("moments.safetensors", os.remove, True),
    ],
)
def test_the_checkpoint_before_a_damaged_one_is_used(name, damage, is_reported, features, tmp_path, caplog):
    for run in ("whole", "damaged"):
        train_small(features, tmp_path / run, **EVERY_4)
    damage(tmp_path / "damaged" / "checkpoints" / "step-000000006" / name)
    train_small(features, tmp_path / "damaged", **EVERY_4)
    assert (f"step-000000006/{name}" in caplog.text and "going back to step 4" in caplog.text) == is_reported
    assert_same_run(tmp_path / "whole", tmp_path / "damaged")
    assert logged(tmp_path / "damaged", "loss") == logged(tmp_path / "whole", "loss")


def test_a_run_with_no_whole_checkpoint_is_not_started_over(features, tmp_path, caplog):
    train_small(features, tmp_path, **EVERY_4)
    newest, older = sorted(tmp_path.glob("checkpoints/*/weights.safetensors"), reverse=True)
    flip_a_bit(newest)
    assert gatepool.evaluate(tmp_path)["count"] == 23
    assert "using the weights of step 4" in caplog.text
    flip_a_bit(older)
    with pytest.raises(GatepoolError, match="no whole checkpoint"):
        train_small(features, tmp_path, **EVERY_4)
    assert newest.exists()


def test_training_goes_on_while_a_checkpoint_is_written(features, tmp_path, monkeypatch):
    def held_up(path, tensors):
        until(lambda: last_logged_step(tmp_path / "slow") == 6)
        return write(path, tensors)

    train_small(features, tmp_path / "plain", **EVERY_4)
    write = checkpoint.write_tensors
    monkeypatch.setattr(checkpoint, "write_tensors", held_up)
    train_small(features, tmp_path / "slow", **EVERY_4)
    for part in ("weights", "moments"):
        plain, slow = (tmp_path / run / f"checkpoints/step-000000004/{part}.safetensors" for run in ("plain", "slow"))
        assert plain.read_bytes() == slow.read_bytes()


class SignalledInValidation(Classification):
    pending = []

    def score(self, batch, top):
        if self.pending:
            os.kill(os.getpid(), self.pending.pop())
        return super().score(batch, top)


def test_a_validation_that_a_signal_cuts_short_is_made_up_for(features, tmp_path, monkeypatch):
    settings = {"task": f"{__name__}:SignalledInValidation", "eval_batch": 2}
    expected = train_small(features, tmp_path / "whole", **settings)
    SignalledInValidation.pending.append(signal.SIGTERM)
    with pytest.raises(Stopped):
        train_small(features, tmp_path / "cut", **settings)
    assert (names_in(tmp_path / "cut" / "checkpoints"), logged(tmp_path / "cut", "gap", "val")) == (
        ["step-000000006"],
        [],
    )
    monkeypatch.delattr(checkpoint, "write_tensors")  # The saved tensors must not be put at risk by writing them again.
    assert train_small(features, tmp_path / "cut", **settings)["gap"] == expected["gap"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_full_disk_ends_the_run_and_keeps_what_was_saved(features, tmp_path):
    require("unshare")
    train = [
        sys.executable,
        "-m",
        "gatepool_launch",
        "train",
        "gated-netvlad",
        f"data={features}",
        f"out={tmp_path}/disk",
    ]
    settings = arguments(SMALL | {"model.hidden": 300, "train.checkpoint_every": 2})
    script = 'mkdir disk && mount -t tmpfs -o size=2400k none disk && "$@"; echo $?; cp -r disk kept'
    done = subprocess.run(
        ["unshare", "--mount", "sh", "-c", script, "sh", *train, *settings],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.stdout == "1\n"
    assert "No space left on device" in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert names_in(tmp_path / "kept" / "checkpoints") == ["step-000000002"]
    assert train_small(features, tmp_path / "kept", model__hidden=300)["steps"] == 6


def test_a_run_in_a_bucket_resumes_is_pruned_and_is_scored(features, tmp_path, bucket):
    settings = EVERY_4 | {"train__schedule": "constant", "train__warmup": 0}
    for steps in (5, 14):
        expected = train_small(features, tmp_path / "local", train__steps=steps, **settings)
    data, out = upload(features, f"{bucket}/data"), f"{bucket}/runs/a run"
    for steps in (5, 14):
        found = train_small(data, out, train__steps=steps, **settings)
    assert found == expected | {"run": out}
    assert gatepool.evaluate(out)["gap"] == expected["gap"]
    assert len(gatepool.predict(out, f"{data}/val-000.tar")) == 23

    for path in walk(locate(out)):
        copy(path, tmp_path.joinpath("copy", *path.parts[3:]))
    assert_same_run(tmp_path / "local", tmp_path / "copy")
    assert names_in(tmp_path / "copy" / "checkpoints") == names_in(tmp_path / "local" / "checkpoints")
    assert logged(tmp_path / "copy", "loss") == logged(tmp_path / "local", "loss")
    assert json.loads(read_bytes(locate(out) / "run.json"))["config"]["data"] == data
    assert names_in(tmp_path / "copy" / "tensorboard")


def test_a_bucket_has_one_writer_and_a_killed_one_blocks_nobody(bucket, monkeypatch):
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1.0)
    folder = locate(bucket)
    with locked(folder), pytest.raises(GatepoolError, match="another process is writing"), locked(folder):
        pass

    holder = "import sys, gatepool.locks as l, gatepool.storage as s; l.LEASE_SECONDS = 1.0\n"
    holder += "with l.locked(s.locate(sys.argv[1])) as confirm: print(flush=True); input(); confirm()"
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", holder, bucket], text=True, **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        with locked(folder) as confirm:
            process.send_signal(signal.SIGCONT)
            assert "another process has taken over" in process.communicate("\n")[1]
            confirm()


def test_one_of_many_who_race_for_a_bucket_gets_it(bucket):
    def contend():
        start.wait()
        try:
            with locked(locate(bucket)):
                outcomes.append(True)
                until(lambda: len(outcomes) == 4)
        except GatepoolError:
            outcomes.append(False)

    start, outcomes = threading.Barrier(4), []
    for thread in (threads := [threading.Thread(target=contend) for _ in range(4)]):
        thread.start()
    for thread in threads:
        thread.join()
    assert sorted(outcomes) == [False, False, False, True]
