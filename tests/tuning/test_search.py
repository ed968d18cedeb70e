"""Searches on a real Ray."""

import csv
import json
import os
import signal
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch

import gatepool
import gatepool_launch
from gatepool import GatepoolError
from gatepool.tasks.classification import Classification
from tests.hosts import serve_slurm, start_ray, until
from tests.support import ROOT, SMALL, arguments, command, logged

MARKUP = "=<script>alert(1)</script>$x^$"


@pytest.fixture(autouse=True)
def _two_cores_and_these_tasks(monkeypatch):
    for name, value in {"PYTHONPATH": str(ROOT), "LOKY_MAX_CPU_COUNT": "2", "CUDA_VISIBLE_DEVICES": ""}.items():
        monkeypatch.setenv(name, value)


def tuning(data, out, *more, steps=27):
    settings = {key: value for key, value in SMALL.items() if key != "train.lr"} | {"train.steps": steps}
    return ["tune", "gated-netvlad", f"data={data}", f"out={out}", *arguments(settings), *more, "--json"]


def result_of(*words):
    done = command(*words)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    return result | {"trials": sorted(result["trials"], key=lambda trial: trial["number"])}


def ledger(out):
    return json.loads((out / "search.json").read_text())["trials"] if (out / "search.json").exists() else []


class Noting(Classification):
    """Notes which process trains, and with what dropout."""

    def forward(self, batch):
        with Path(os.environ["NOTES"]).open("a") as notes:
            print(os.getpid(), os.uname().nodename, self.model.dropout.p, file=notes)
        return super().forward(batch)


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES", str(tmp_path / "notes"))
    return lambda: [line.split() for line in (tmp_path / "notes").read_text().splitlines()]


def test_asha_stops_two_rank_trials_on_warm_workers_that_contact_only_loopback(hosts, features, tmp_path, notes):
    def packets_sent():
        return json.loads(alpha.run("ip", "-json", "-stats", "link", "show", "wire").stdout)[0]["stats64"]["tx"][
            "packets"
        ]

    alpha, beta = hosts
    alpha.run("ip", "route", "add", "default", "via", beta.address)
    alpha.replace("/etc/resolv.conf", f"nameserver {beta.address}\n")
    space = ["train.lr=grid(1e-2, 1e-5, 1e-6, 3e-2)", "model.dropout=0.1", "tune.ranks=2", f"task={__name__}:Noting"]
    result = json.loads(alpha.gatepool(*tuning(features, "search", *space)).stdout)
    assert packets_sent() == 0
    until(lambda: not alpha.processes(), 20)

    trials = sorted(result["trials"], key=lambda trial: trial["number"])
    assert [(t["status"], t["rungs"]) for t in trials] == [("finished", 9), *[("stopped", 1)] * 2, ("finished", 9)]
    assert [logged(trial["run"], "step")[-1] for trial in trials] == [27, 3, 3, 27]
    assert len({process for process, *_ in notes()}) == 2
    assert sum(Path(trial["run"], "checkpoints").exists() for trial in trials) == 3

    best = result["best"]
    assert (
        best["score"] == max(trial["score"] for trial in trials) == gatepool.evaluate(tmp_path / "search/best")["gap"]
    )
    last = ["train", Path(trials[-1]["run"], "config.yaml"), "out=again", "--json"]
    assert json.loads(alpha.gatepool("launch", "local", "--procs=2", "--", *last).stdout)["gap"] == trials[-1]["score"]
    assert logged(tmp_path / "again", "loss") == logged(trials[-1]["run"], "loss")


def test_a_pbt_exchange_takes_the_weights_and_changes_the_values(features, tmp_path, notes):
    space = ["train.lr=loguniform(1e-6, 3e-2)", "model.dropout=uniform(0.1, 0.5)", "model.hidden=choice(8, 14)"]
    settings = ["tune.scheduler=pbt", "tune.rungs=2", "train.schedule=constant", "train.warmup=0", "tune.keep=4"]
    words = [word for word in tuning(features, tmp_path / "search", steps=20) if not word.startswith("model.hidden")]
    trials = result_of(*words, *space, *settings, "--trials=4", f"task={__name__}:Noting")["trials"]
    assert [(trial["status"], trial["rungs"]) for trial in trials] == [("finished", 2)] * 4
    (changed,) = [trial for trial in trials if trial["exchanges"]]
    source = trials[changed["exchanges"][0]["source"]]
    assert logged(source["run"], "gap", "val")[0] == max(logged(trial["run"], "gap", "val")[0] for trial in trials)

    assert changed["params"]["model.hidden"] == source["params"]["model.hidden"]
    assert changed["params"]["train.lr"] != source["params"]["train.lr"]
    assert logged(changed["run"], "lr") == [source["params"]["train.lr"]] * 10 + [changed["params"]["train.lr"]] * 10
    assert logged(changed["run"], "loss")[:10] == logged(source["run"], "loss")[:10]
    assert logged(changed["run"], "loss")[10] == pytest.approx(logged(source["run"], "loss")[10], rel=0.3)
    assert [float(dropout) for *_, dropout in notes()].count(changed["params"]["model.dropout"]) == 10
    assert len({process for process, *_ in notes()}) <= 2
    assert len(list((tmp_path / "search" / "trials").iterdir())) == 4


class Failing(Classification):
    def forward(self, batch):
        experts = self.model.mixture.gates.out_features // 6 - 1
        if experts == 3:
            raise GatepoolError(MARKUP)
        if experts == 4:
            torch.empty(2**50)
        if experts == 5:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"loss": super().forward(batch)["cross_entropy"] * (torch.nan if experts == 6 else 1)}


def test_failing_trials_are_recorded_with_their_causes_and_the_search_goes_on(features, tmp_path):
    space = ["model.experts=grid(3, 4, 5, 6, 2)", "train.max_skipped=2", f"task={__name__}:Failing"]
    result = result_of(*tuning(features, tmp_path, *space))
    causes = [MARKUP, "can't allocate memory", "its process died twice", "updates in a row were not finite"]
    for trial, cause in zip(result["trials"], causes, strict=False):
        assert (trial["status"], trial["score"], cause in trial["error"]) == ("failed", None, True)
    assert (result["best"]["number"], result["best"]["status"]) == (4, "finished")

    with (tmp_path / "leaderboard.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (float(rows[0]["gap"]), rows[0]["model.experts"], rows[1]["error"]) == (
        result["best"]["score"],
        "2",
        f"'{MARKUP}",
    )
    assert gatepool.train(tmp_path / "best.yaml", out=tmp_path / "again")["gap"] == pytest.approx(
        result["best"]["score"]
    )

    for folder, pictures in {tmp_path: 2, tmp_path / "best": 8}.items():
        tags, page = [], HTMLParser()
        page.handle_starttag = lambda tag, _: tags.append(tag)  # noqa: B023
        page.feed(Path(gatepool_launch.report(folder)["report"]).read_text())
        assert (tags.count("img"), "script" in tags) == (pictures, False)
    assert "&lt;script&gt;" in (tmp_path / "report.html").read_text()


def test_a_killed_search_loses_and_repeats_no_finished_trial(features, tmp_path):
    def ended():
        return [trial for trial in ledger(tmp_path) if trial["status"] != "unfinished"]

    words = tuning(features, tmp_path, "train.lr=loguniform(1e-4, 3e-2)", "tune.keep=9", "tune.grace=2", steps=90)
    with subprocess.Popen([sys.executable, "-m", "gatepool_launch", *words, "--trials=8"]) as driver:
        until(lambda: len(ended()) >= 3 and any(t["scores"] for t in ledger(tmp_path) if t["status"] == "unfinished"))
        driver.kill()
    before, drawn = ended(), [trial["params"] for trial in ledger(tmp_path)]
    times = [logged(tmp_path / f"trials/{trial['number']:04d}", "time") for trial in before]

    result = result_of(*words, "--trials=9")
    assert [trial["params"] for trial in result["trials"]][: len(drawn)] == drawn
    assert len(ended()) == len(list((tmp_path / "trials").iterdir())) == 9
    assert all(trial in ended() for trial in before)
    assert [logged(tmp_path / f"trials/{trial['number']:04d}", "time") for trial in before] == times
    for trial in result["trials"]:
        assert logged(trial["run"], "step") == list(range(1, 10 * trial["rungs"] + 1))
    assert result_of(*words, "--trials=9") == result
    assert "cannot continue with seed 0 -> 1" in command(*words, "seed=1").stderr


def test_a_search_in_a_bucket_stops_when_its_time_is_up(features, bucket):
    words = tuning(features, f"{bucket}/search", "train.lr=uniform(0.01, 0.02)", "tune.concurrent=1", steps=2)
    first = result_of(*words, "--trials=1")
    assert first["best"]["run"] == f"{bucket}/search/trials/0000"
    assert result_of(*words, "--hours=0.0001") == first
    assert gatepool.evaluate(first["best"]["run"])["gap"] == pytest.approx(first["best"]["score"])


def test_trials_span_the_two_nodes_of_a_cluster_that_is_there(hosts, features, tmp_path, notes):
    address, environment = start_ray(hosts)
    words = tuning(features, "search", "train.lr=grid(1e-2, 1e-5)", f"task={__name__}:Noting", "--address", address)
    refused = hosts[0].gatepool(*words, "tune.gpus=0.5", env=environment, check=False)
    assert "a trial needs 1 x (1 CPU + 0.5 GPU)" in refused.stderr
    assert not (tmp_path / "search").exists()
    result = json.loads(hosts[0].gatepool(*words, "tune.ranks=2", env=environment).stdout)
    assert [trial["status"] for trial in result["trials"]] == ["finished", "stopped"]
    assert {host for _, host, _ in notes()} == {"alpha", "beta"}


def test_a_search_brings_up_ray_in_a_slurm_job_and_survives_its_requeue(hosts, features, tmp_path, notes, monkeypatch):
    def slurm(*program):
        return hosts[0].run(*program, env=environment).stdout

    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    environment, out = serve_slurm(hosts), tmp_path / "search"
    words = tuning(features, out, "seed=grid(0, 1, 2, 3)", "tune.scheduler=none", f"task={__name__}:Noting", steps=180)
    submitted = json.loads(hosts[0].gatepool("launch", "slurm", "--nodes=2", "--", *words, env=environment).stdout)
    until(lambda: any(trial["status"] == "finished" for trial in ledger(out)))
    slurm("scancel", "--batch", "--signal=USR1", submitted["job"])
    until(lambda: slurm("squeue", "-h", "-o", "%T") == "PENDING\n")
    slurm("scontrol", "update", f"JobId={submitted['job']}", "StartTime=now+2")
    until(lambda: not slurm("squeue", "-h"))
    log = (tmp_path / submitted["log"]).read_text()
    assert "JobState=COMPLETED" in slurm("scontrol", "show", "job", submitted["job"]), log
    assert "continuing after" in log
    assert [(trial["status"], len(trial["scores"])) for trial in ledger(out)] == [("finished", 9)] * 4
    assert {host for _, host, _ in notes()} == {"alpha", "beta"}
