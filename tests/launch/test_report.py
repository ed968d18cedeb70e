import os
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

import gatepool
from gatepool import GatepoolError
from gatepool_launch import report
from tests.support import image_bytes, train_small

HOSTILE = '<script>document.title="ran"</script><img src=x onerror=alert(1)> {{ 7*7 }} $x^$'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data

    def assert_inert(self):
        assert HOSTILE in self.text
        assert not [tag for tag, own in self.tags if tag == "script" or any(name.startswith("on") for name in own)]
        assert all(own["src"].startswith("data:image/") for _, own in self.tags if "src" in own)


@pytest.fixture(scope="module")
def run(pretrained, tmp_path_factory):
    """The pictures tell the class, the other modality does not, and one validation sample has the wrong label."""
    folder = tmp_path_factory.mktemp("report")
    samples = (
        {
            "key": f"{HOSTILE} {number}",
            "image": image_bytes((200 * (number % 2), 90, number)),
            "noise": np.ones(2),
            "label": [HOSTILE, "plain"][(number % 2) ^ (number == 3)],
            "split": "val" if number < 10 else "train",
        }
        for number in range(40)
    )
    gatepool.pack(samples, folder / "raw", workers=1)
    gatepool.extract(folder / "raw", folder / "data", {"image": pretrained / "resnet"}, grid=1)
    train_small(folder / "data", folder / "run", "early-fusion", train__steps=60, train__validate_every=30)
    return folder / "run"


def test_a_runs_page_shows_its_mistake_its_classes_and_what_it_leans_on(run):
    html = (run / report(run)["report"]).read_text()
    (page := Page(html)).assert_inert()
    assert [own["alt"] for tag, own in page.tags if "jpeg" in own.get("src", "")] == [f"a frame of {HOSTILE} 3"]
    assert {"loss", "samples a second", "gap"} <= {own.get("alt") for _, own in page.tags}
    assert "<td>plain</td><td>4</td><td>5</td>" in html
    assert '<td>noise</td><td>0.9</td><td><meter value="0.0"' in html
    assert "<td>image</td><td>0.9<" not in html


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_runs_none_of_it(run, tmp_path):
    quiet = ["--no-first-run", "--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    options = [
        "--headless",
        "--disable-gpu",
        f"--user-data-dir={tmp_path}",
        *quiet,
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    shown = subprocess.run(
        ["chromium", *options, "--dump-dom", report(run)["report"]], capture_output=True, text=True, check=True
    )
    Page(shown.stdout).assert_inert()
    assert "<title>run</title>" in shown.stdout


@pytest.mark.parametrize("recipe", ["mean-pool-lstm", "vsepp"])
def test_captions_stay_text(recipe, tmp_path):
    samples = ({"image": np.full(3, n, "f4"), "caption": f"{HOSTILE} {n}"} for n in range(40))
    gatepool.pack(samples, tmp_path / "data", workers=1)
    train_small(tmp_path / "data", tmp_path / "run", recipe, model__width=8, stages=[], train__steps=1)
    Page((tmp_path / report(tmp_path / "run")["report"]).read_text()).assert_inert()


def test_a_run_whose_data_has_gone_keeps_its_curves(features, tmp_path):
    train_small(shutil.copytree(features, tmp_path / "data"), tmp_path / "run")
    shutil.rmtree(tmp_path / "data")
    assert "The data was not found" in (tmp_path / report(tmp_path / "run")["report"]).read_text()
    assert "Worst mistakes" in (tmp_path / report(tmp_path / "run", data=features)["report"]).read_text()
    with pytest.raises(GatepoolError, match=r"an \.html file"):
        report(tmp_path / "run", tmp_path / "run/run.json")


def test_weights_and_biases_gets_the_curves_only_if_asked(features, tmp_path, monkeypatch):
    import wandb

    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "DIR": tmp_path}.items():
        monkeypatch.setenv(f"WANDB_{name}", str(value))
    train_small(features, tmp_path / "private")
    assert not (tmp_path / "wandb").exists()
    train_small(f"pipe:TOKEN=secret cat {features / 'train-000.tar'}", tmp_path / "run", wandb="team/project")
    wandb.teardown()
    sent = b"".join(path.read_bytes() for path in (tmp_path / "wandb").glob("offline-*/*.wandb"))
    assert all(word in sent for word in (b"train/loss", b"val/gap", b"gated-pooling"))
    assert b"secret" not in sent
