import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import gatepool_launch
from gatepool_kernels import use_backend
from tests.support import ROOT

EXAMPLES = ROOT / "examples"


def test_a_users_model_is_trained_tuned_and_launched_from_its_own_folder(features, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "here"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    Path("data").symlink_to(features)
    *alone, launched = map(str.split, re.findall(r"^gatepool (.*)", Path("own_model.py").read_text(), re.M))
    for words in alone:
        subprocess.run([Path(sys.executable).with_name("gatepool"), *words], check=True)
    assert Path("search/best/run.json").exists()
    assert gatepool_launch.launch("local", launched[launched.index("--") + 1 :], procs=2)["gap"] > 0.9


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_kernels_train_under_autocast_and_compile():
    """Inductor would take a minute to build the rest of the model. What is traced is the same."""
    train, losses = runpy.run_path(EXAMPLES / "plain_pytorch.py")["train"], {}
    for backend in ("reference", "triton"):
        torch.compiler.reset()
        with use_backend(backend):
            losses[backend] = train(4, "aot_eager")
    assert losses["triton"] == pytest.approx(losses["reference"], rel=0.02)
    assert losses["triton"][-1] < losses["triton"][0]
