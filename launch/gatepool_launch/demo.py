"""`gatepool demo`: clips of a coloured ball and a tone, labelled by both, through the ordinary commands."""

import csv
import logging
import shlex
from collections.abc import Callable
from itertools import cycle, product
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import av
import numpy as np

from gatepool import GatepoolError
from gatepool.data.media.encoding import H264_OPTIONS

log = logging.getLogger("gatepool.demo")

COLOURS = {"red": (220, 50, 40), "green": (50, 190, 70), "blue": (50, 90, 230)}
PITCHES = {"low": 300, "middle": 800, "high": 2000}
SPLITS = {"train": 216, "val": 36, "test": 72}
_SIDE, _FPS, _RATE = 64, 8, 16_000


def run_demo(out: Path, run: Callable[[list[str]], dict[str, Any]]) -> dict[str, Any]:
    """Either modality alone can get a third of the labels right."""

    def command(*arguments: object) -> dict[str, Any]:
        words = [str(argument) for argument in arguments]
        log.info("\n$ gatepool %s", shlex.join(words))
        return run(words)

    if out.is_file():
        raise GatepoolError(f"{out} is a file: choose a folder with --out")
    if out.exists() and any(out.iterdir()):
        out = Path(mkdtemp(prefix="again-", dir=out))
    log.info("rendering %d clips in %s", sum(SPLITS.values()), out / "clips")
    table = render_clips(out / "clips", SPLITS)
    command("pack", table, out / "data")
    command("train", "gated-netvlad", f"data={out / 'data'}", f"out={out / 'run'}", "train.epochs=8")
    scores = command("eval", out / "run", "--split", "test")
    examples = sorted(table.parent.glob("test-*.mp4"))[:3]
    return {"out": str(out), "test": scores, **command("predict", out / "run", *examples, "--top", 3)}


def render_clips(folder: Path, splits: dict[str, int]) -> Path:
    """Write the clips, and return the table of their labels."""
    folder.mkdir(parents=True)
    random = np.random.default_rng(0)
    with (folder / "labels.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["path", "label", "split"])
        for split, count in splits.items():
            for number, (colour, pitch) in zip(range(count), cycle(product(COLOURS, PITCHES))):
                name = f"{split}-{number:03d}-{colour}-{pitch}.mp4"
                _render(folder / name, colour, pitch, random)
                table.writerow([name, f"{colour}-{pitch}", split])
    return folder / "labels.csv"


def _render(path: Path, colour: str, pitch: str, random: np.random.Generator) -> None:
    frames = int(random.integers(_FPS, 2 * _FPS + 1))
    times = np.arange(frames * _RATE // _FPS) / _RATE
    tone = np.sin(2 * np.pi * PITCHES[pitch] * random.uniform(0.85, 1.15) * times) * random.uniform(0.1, 0.6)
    sound = av.AudioFrame.from_ndarray((tone + random.normal(0, 0.05, (1, len(tone)))).astype("f4"), "flt", "mono")
    sound.sample_rate = _RATE

    grid = np.moveaxis(np.indices((_SIDE, _SIDE)), 0, -1)
    start, end = random.uniform(14, _SIDE - 14, (2, 2))
    radius, background = random.uniform(7, 13), random.uniform(20, 110, 3)
    with av.open(path, "w") as container:
        video = container.add_stream("libx264", _FPS, dict(H264_OPTIONS), width=_SIDE, height=_SIDE)
        audio = container.add_stream("aac", _RATE, layout="mono")
        assert isinstance(video, av.VideoStream)
        for centre in np.linspace(start, end, frames):
            ball = np.linalg.norm(grid - centre, axis=-1, keepdims=True) < radius
            pixels = np.where(ball, COLOURS[colour], background) + random.normal(0, 8, (_SIDE, _SIDE, 3))
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels.clip(0, 255).astype(np.uint8))))
        container.mux([*video.encode(), *audio.encode(sound), *audio.encode()])
