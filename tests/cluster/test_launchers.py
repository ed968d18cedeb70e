"""Real jobs on two hosts: through torchrun, ssh, Slurm and Ray."""

import json
import signal

from tests.hosts import serve_slurm, serve_ssh, start_ray, until
from tests.support import SMALL, arguments, assert_same_run, last_logged_step, logged

AWKWARD = """a run's "$HOME" `id` $(id) \\; *"""
STEPS = 200
THROUGH_SSH = ["launch", "local", "--hostfile=hostfile", "--env=CUDA_VISIBLE_DEVICES=", "--env=OMP_NUM_THREADS=1", "--"]


def training(data, out, **changes):
    settings = SMALL | {"train.steps": STEPS, "train.validate_every": 100, "train.checkpoint_every": 30}
    settings |= {"model.dropout": 0.1, "train.wide": 500, "train.sync_norm": False} | changes
    return ["train", "gated-netvlad", f"data={data}", f"out={out}", *arguments(settings), "--json"]


def test_a_job_that_loses_a_whole_node_ends_as_an_unbroken_one_does(hosts, features, tmp_path):
    alpha, beta = hosts
    serve_ssh(hosts)
    (tmp_path / "hostfile").write_bytes(b"\xef\xbb\xbf# Two hosts\r\nalpha slots=1\r\n\r\nbeta\tslots=1  # spare\r\n")
    done = alpha.gatepool(*THROUGH_SSH, *training(features, AWKWARD))
    assert (json.loads(done.stdout)["run"], json.loads(done.stdout)["steps"]) == (AWKWARD, STEPS)
    assert "2 x CPU" in done.stderr

    out, log = tmp_path / "broken", tmp_path / "log"
    words = [
        "launch",
        "local",
        "--nodes=2",
        "--procs=1",
        "--master=alpha",
        "--",
        *training(features, out, stall_seconds=6),
    ]
    survivor, lost = (host.start_gatepool(*words, log=log) for host in hosts)
    until(lambda: last_logged_step(out) > 40)
    beta.run("ip", "link", "set", "wire", "down")
    beta.crash()
    lost.communicate()
    until(lambda: "does not answer" in log.read_text())
    assert last_logged_step(out) < STEPS
    beta.run("ip", "link", "set", "wire", "up")
    replacement = beta.start_gatepool(*words, log=log)
    printed = survivor.communicate()[0] + replacement.communicate()[0]
    assert json.loads(printed)["steps"] == STEPS, log.read_text()
    assert_same_run(tmp_path / AWKWARD, out)
    assert logged(out, "loss") == logged(tmp_path / AWKWARD, "loss")


def test_the_hosts_save_and_stop_when_their_launcher_is_killed(hosts, features, tmp_path):
    serve_ssh(hosts)
    (tmp_path / "hostfile").write_text("alpha slots=1\nbeta slots=1\n")
    endless = training(
        features, "run", **{"train.steps": 10**6, "train.checkpoint_every": 10**6, "train.validate_every": 10**6}
    )
    with hosts[0].start_gatepool(*THROUGH_SSH, *endless, log=tmp_path / "log") as launcher:
        until(lambda: last_logged_step(tmp_path / "run"))
        launcher.kill()
    until(lambda: all(process.name() == "sshd" for host in hosts for process in host.processes()))
    assert (tmp_path / f"run/checkpoints/step-{last_logged_step(tmp_path / 'run'):09d}/checkpoint.json").exists()


def test_a_slurm_job_saves_when_warned_and_requeues_itself(hosts, features, tmp_path):
    def slurm(*program):
        return hosts[0].run(*program, env=environment).stdout

    environment, out = serve_slurm(hosts), tmp_path / AWKWARD
    options = ["--nodes=2", "--partition=main", "--time=1:00:00", "--env", f"MARK={AWKWARD}", '--setup=echo "set up"']
    done = hosts[0].gatepool("launch", "slurm", *options, "--", *training(features, AWKWARD), env=environment)
    submitted = json.loads(done.stdout)
    job, log = submitted["job"], tmp_path / submitted["log"]
    assert "--signal=B:USR1@300" in (tmp_path / submitted["script"]).read_text()

    until(lambda: last_logged_step(out) > 10)
    assert AWKWARD in {(process.as_dict(["environ"])["environ"] or {}).get("MARK") for process in hosts[1].processes()}
    slurm("scancel", "--batch", "--signal=USR1", job)
    until(lambda: slurm("squeue", "-h", "-o", "%T") == "PENDING\n")
    saved = last_logged_step(out)
    slurm("scontrol", "update", f"JobId={job}", "StartTime=now+2")
    until(lambda: not slurm("squeue", "-h"))
    assert "JobState=COMPLETED" in slurm("scontrol", "show", "job", job), log.read_text()
    assert f"saved step {saved}" in log.read_text()
    assert f"from step {saved}" in log.read_text()
    assert log.read_text().count("set up\n") == 2
    assert logged(out, "step") == list(range(1, STEPS + 1))


def test_a_job_runs_on_a_ray_cluster_of_two_nodes(hosts, features, tmp_path):
    address, environment = start_ray(hosts)
    on_ray = ["launch", "ray", "--address", address]
    refused = hosts[0].gatepool(*on_ray, "--nodes=3", "--", "doctor", env=environment, check=False)
    assert "the job needs 3 x (1 CPU), but the nodes have 1 CPU, 1 CPU" in refused.stderr

    words = [*on_ray, "--nodes=2", "--", *training(features, AWKWARD)]
    with hosts[0].start_gatepool(*words, log=tmp_path / "log", env=environment) as launcher:
        until(lambda: last_logged_step(tmp_path / AWKWARD) > 10)
        assert any("gatepool_launch" in process.cmdline() for process in hosts[1].processes())
        launcher.terminate()
    assert launcher.returncode == 128 + signal.SIGTERM
    done = hosts[0].gatepool(*words, env=environment)
    assert json.loads(done.stdout)["steps"] == STEPS
    assert logged(tmp_path / AWKWARD, "step") == list(range(1, STEPS + 1))


def test_the_doctor_finds_storage_that_the_hosts_do_not_share(hosts, tmp_path):
    (tmp_path / "private").mkdir()
    hosts[1].run("mount", "-t", "tmpfs", "none", tmp_path / "private")
    folders = [tmp_path, tmp_path / "private"]
    words = ["launch", "local", "--nodes=2", "--master=alpha", "--restarts=0", "--", "doctor", *folders, "--json"]
    doctors = [host.start_gatepool(*words, log=tmp_path / "log") for host in hosts]
    result = json.loads("".join(doctor.communicate()[0] for doctor in doctors))
    checks = {check["name"]: check for check in result["checks"]}
    assert [name for name, check in checks.items() if check["status"] == "failed"] == [f"storage {folders[1]}"]
    assert "shared file system" in checks[f"storage {folders[1]}"]["remedy"]
    assert "over 2 ranks" in checks["all-reduce"]["detail"]
    assert checks["fast path"]["status"] == checks["DALI"]["status"] == "ok"
    assert 1 in [doctor.returncode for doctor in doctors]
