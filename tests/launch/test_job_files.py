"""What the launchers write, without a cluster."""

import json
import re
import subprocess
import sys
from pathlib import Path

import kubernetes_validate
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ruamel.yaml import YAML

from gatepool_launch.cli import main
from gatepool_launch.launchers import hostfile, kubernetes, slurm
from gatepool_launch.launchers.job import Job

TRAIN = ["train", "gated-netvlad-yt8m-32gpu", "data=s3://videos/yt8m", "out=runs/a b"]
TEXT = st.lists(st.sampled_from([*"a $'\"\\`(){};*#\n%é", "$(id)", "$$", "yes", "1e3", "\n#SBATCH "])).map("".join)


def test_the_manifest_is_valid_and_comes_with_a_dockerfile(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    options = "--nodes 4 --procs 8 --name yt --namespace ml --image r/g:1 --volume runs --secret aws --memory 200Gi"
    assert main(["launch", "kubernetes", *options.split(), "--json", "--", *TRAIN]) == 0
    service, job = YAML(typ="safe").load_all(Path(json.loads(capfd.readouterr().out)["manifest"]))
    for document in (service, job):
        kubernetes_validate.validate(document, kubernetes_validate.latest_version(), strict=True)
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    assert (job["spec"]["completions"], container["resources"]["limits"]) == (4, {"nvidia.com/gpu": 8})
    assert f"{job['metadata']['name']}-0.{service['metadata']['name']}" in container["command"]
    assert pod["subdomain"] == service["metadata"]["name"]

    assert main([*container["command"][3:5], "--dry-run", *container["command"][5:]]) == 0
    assert "--nnodes=4 --nproc-per-node=8" in capfd.readouterr().out
    copied = re.findall(r"^COPY (.*) \S+$", Path("yt-kubernetes/Dockerfile").read_text(), re.MULTILINE)
    assert all((Path(__file__).parents[2] / name).exists() for names in copied for name in names.split())


@given(TEXT)
def test_any_text_reaches_a_pod_as_typed(text):
    written = kubernetes.manifest(Job(["eval", text], environment={"A": text}), kubernetes.Request(), None)
    yaml = YAML(typ="safe", pure=True)
    yaml.version = (1, 1)
    (container,) = list(yaml.load_all(written))[1]["spec"]["template"]["spec"]["containers"]
    for value in (container["command"][-1], container["env"][-1]["value"]):
        assert re.sub(r"\$\$|\$\([^)]*\)", lambda found: "$" if found[0] == "$$" else "expanded", value) == text


class Echo(Job):
    def program(self, *_):
        return ["sh", "-c", 'printf "%s|%s" "$1" "$A"', "sh", self.command[-1]]

    node_program = program


@given(TEXT)
def test_any_text_reaches_a_host_as_typed(text):
    (script,) = hostfile.host_scripts(Echo([text], environment={"A": text}), {"localhost": 1}, None).values()
    with subprocess.Popen(["sh"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as shell:
        shell.stdin.write(script.encode())
        shell.stdin.flush()
        assert shell.stdout.read().decode() == f"{text}|{text}"


@pytest.mark.parametrize(
    ("container", "words"),
    [("r/g:1", "--container-image=r/g:1 "), ("g.sif", "apptainer exec --nv ")],
)
def test_a_slurm_script_asks_for_what_was_given(container, words):
    request = slurm.Request(account="lab", time="0:10:00", container=container, mounts=["/d:/d"], sbatch=["--mem=0"])
    script = slurm.batch_script(Job(TRAIN, nodes=4, procs=8), request)
    directives = re.findall(r"^#SBATCH (.*)", script.partition("\n\n")[0], re.MULTILINE)
    wanted = {"--account=lab", "--nodes=4", "--ntasks-per-node=8", "--gres=gpu:8", "--signal=B:USR1@150", "--mem=0"}
    assert wanted <= set(directives)
    assert words in script
    assert sys.executable not in script
    subprocess.run(["bash", "-n"], input=script, text=True, check=True)


@pytest.mark.parametrize("place", ["local", "slurm", "kubernetes", "ray"])
def test_a_dry_run_prints_the_command_and_writes_nothing(place, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    assert main(["launch", *place.split(), "--procs", "2", "--dry-run", "--", *TRAIN]) == 0
    assert "out=runs/a b" in capfd.readouterr().out
    assert not any(tmp_path.iterdir())
