"""Each page's commands and Python, in order, in a folder that holds the files that it names."""

import re
import shlex
import shutil
import signal
from functools import partial

import pytest

import gatepool
from gatepool.config import load_config, parse_overrides
from gatepool_launch.cli import main
from gatepool_launch.commands import parse
from gatepool_launch.demo import render_clips
from gatepool_launch.options import search_config
from tests.support import ROOT, arguments, image_bytes

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BRIEF = {"train.steps": 1, "train.batch": 4, "model.encoder_width": 8, "model.width": 8, "model.hidden": 8}
HUB = {
    "facebook/dinov2-small": "dinov2",
    "microsoft/resnet-50": "resnet",
    "openai/whisper-tiny": "whisper",
    "google-bert/bert-base-uncased": "bert",
}
DATA, RUN = "pack labels.csv data", "train gated-netvlad data=data out=run"
# What a page takes for granted.
PRELUDES = {
    "training": [DATA],
    "models": [DATA],
    "tuning": [DATA],
    "encoders": [DATA, "pack posts.csv posts"],
    "prediction": [DATA, RUN],
    "finetuning": [DATA, RUN],
    "transfer": ["pack posts.csv images", "pack labels.csv videos"],
}


@pytest.fixture(scope="module")
def files(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("manual")
    rows = render_clips(folder / "clips", {"train": 12, "test": 2}).read_text().split()[1:]
    rows = [
        (f"clips/{path}", label.partition("-")[0], split) for path, label, split in (row.split(",") for row in rows)
    ]
    (folder / "flickr8k").mkdir()
    for number in range(12):
        (folder / f"flickr8k/{number}.jpg").write_bytes(image_bytes((20 * number, 0, 0)))
    texts = {
        "labels.csv": ["path,label,split", *map(",".join, rows)],
        "new-labels.csv": ["path,label", *(f"{path},{label == 'red'}" for path, label, _ in rows)],
        "videos.csv": [
            "path,split,subject,verb,object,sentence",
            *(f"{p},{s},{c[0]},rolls,way,it rolls" for p, c, s in rows),
        ],
        "posts.csv": ["path,label,text", *(f"flickr8k/{n}.jpg,{n % 2},a red thing" for n in range(12))],
        "flickr8k/all.token": [f"{number}.jpg#0\ta red thing" for number in range(12)],
        "flickr8k/test.txt": ["0.jpg", "1.jpg"],
        "hosts": ["node-1 slots=8"],
    }
    for name, lines in texts.items():
        (folder / name).write_text("\n".join(lines))
    links = {"clip.mp4": rows[0][0], "movie.mp4": rows[1][0], "photo.jpg": "flickr8k/0.jpg", "photos": "flickr8k"}
    for name, target in (links | {name: pretrained / small for name, small in HUB.items()}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(target)
    return folder


def run(words):
    """Training is cut to a step. What needs a cluster, a bucket or minutes has only its settings checked."""
    options = parse(words)
    if words[0] == "launch":
        words.insert(2, "--dry-run")
    elif words[0] in ("bench", "doctor"):
        return
    elif words[0] == "tune" and not options.trials:
        search_config(options)
        return
    elif any("://" in word for word in words):
        load_config(options.recipe, parse_overrides(options.settings))
        return
    elif words[0] in ("train", "tune"):
        words += arguments(BRIEF) + ["--trials", "1"] * (words[0] == "tune")
    assert main(words) == 0, words


def train_briefly(train, recipe, settings, **more):
    return train(recipe, settings | BRIEF, **more)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if re.search("^gatepool |```python", page.read_text(), re.M)],
    ids=lambda page: page.stem,
)
def test_a_page_works_as_it_is_written(page, files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here", symlinks=True))
    monkeypatch.setattr(
        gatepool, "train", partial(train_briefly, gatepool.train) if page.stem == "python" else gatepool.train
    )
    for line in PRELUDES.get(page.stem, ()):
        run(line.split())
    names, on_sigterm = {}, signal.getsignal(signal.SIGTERM)
    for language, block in re.findall(r"^```(sh|python)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            exec(block, names)
        for line in re.findall(r"^gatepool (.*)", block.replace("\\\n", ""), re.M):
            run(shlex.split(line, comments=True))
    assert signal.getsignal(signal.SIGTERM) == on_sigterm


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_and_script_is_there(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else []
        assert anchor in ["", *(re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings)], (
            path,
            anchor,
        )
    for script in re.findall(r"python -m (benchmarks\.\w+)", page.read_text()):
        assert (ROOT / f"{script.replace('.', '/')}.py").exists()
