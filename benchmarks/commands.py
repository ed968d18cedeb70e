"""Times every command on a small input and on one ten times larger, and `pack` against one ffmpeg for each file.

    python -m benchmarks.commands DATA [--only start-up videos features ffmpeg]

DATA holds grid/, arid/, yt8m/ and awkward_media/. Memory is the peak of a command's largest process.
"""

import argparse
import csv
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import av

from benchmarks.recording import record
from gatepool.parallel import own_cores

FILE = "commands.json"
LOADING = "import sys, gatepool; gatepool.load('model').predict(sys.argv[1])"
# A process of its own, since a child's peak starts at the size of its parent.
TIMER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
VIDEO_STEPS = {
    "pack": "pack labels.csv data --labels sentence --separator _",
    "inspect": "inspect data",
    "extract": "extract data features video=microsoft/resnet-50 size=64",
    "train": "train gated-netvlad data=data out=run train.epochs=2",
    "launch": "launch local --procs 2 -- train gated-netvlad data=data out=wide train.epochs=2",
    "fine-tune": "train run data=data out=tuned train.epochs=2",
    "tune": "tune gated-netvlad data=data out=search train.epochs=1 tune.rungs=1 --trials 2",
    "eval": "eval run --split train",
    "report": "report run --split train",
    "export": "export run model",
    "predict": "predict model labels.csv --out predictions.csv",
    "load": "labels.csv",
}
FEATURE_STEPS = {
    "pack": "pack records data --split train",
    "inspect": "inspect data",
    "train": "train gated-moe data=data out=run train.epochs=1",
    "eval": "eval run --split train",
    "report": "report run --split train",
    "export": "export run model --onnx",
    "predict": "predict model records --out predictions.parquet",
    "load": "records",
}


def timed(words: list[str], folder: Path, status: int = 0) -> dict[str, float]:
    done = subprocess.run(
        [sys.executable, "-c", TIMER, sys.executable, *words], cwd=folder, capture_output=True, text=True
    )
    ended, seconds, kilobytes = map(float, done.stdout.split())
    assert ended == status, done.stderr[-2000:]
    return {"seconds": round(seconds, 2), "megabytes": round(kilobytes / 1024)}


def gatepool(line: str, folder: Path, status: int = 0) -> dict[str, float]:
    return timed(["-m", "gatepool_launch", *line.split()], folder, status)


def start_up(_: Path) -> None:
    lines = {
        "--help": 0,
        "recipes": 0,
        "train gated-netvlad data=d out=o train.lrr=1": 1,
        "train gated-netvlad data=d out=o": 1,
        "tune gated-netvlad data=d out=o train.lr=uniform(2,1)": 1,
        "launch local --procs 3 -- train gated-netvlad data=d out=o": 1,
        "eval nothing": 1,
    }
    with TemporaryDirectory() as folder:
        times = {
            line: [gatepool(line, Path(folder), status)["seconds"] for _ in range(5)] for line, status in lines.items()
        }
        once = {line: gatepool(line, Path(folder))["seconds"] for line in ("doctor", "demo")}
    record(FILE, "start-up", {line: statistics.median(own) for line, own in times.items()} | once)


def run_steps(name: str, steps: dict[str, str], folder: Path) -> None:
    measured = {
        step: timed(["-c", LOADING, line], folder) if step == "load" else gatepool(line, folder)
        for step, line in steps.items()
    }
    record(FILE, name, measured)


def rows_of(table: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(table.read_text().splitlines()))


def videos(data: Path) -> None:
    rows = rows_of(data / "grid/labels.csv")
    for count in (100, 1000):
        with TemporaryDirectory() as folder:
            lines = (f"{data / 'grid' / row['path']},{row['sentence'].replace(' ', '_')}\n" for row in rows[:count])
            Path(folder, "labels.csv").write_text("path,sentence\n" + "".join(lines))
            run_steps(f"{count} videos", VIDEO_STEPS, Path(folder))


def features(data: Path) -> None:
    files = sorted((data / "yt8m").glob("*/*.tfrecord"))
    for count in (4, 40):
        with TemporaryDirectory() as folder:
            Path(folder, "records").mkdir()
            for file in files[:count]:
                Path(folder, "records", file.name).symlink_to(file)
            run_steps(f"{count} TFRecords", FEATURE_STEPS, Path(folder))


def ffmpeg_words(video: Path, out: Path) -> list[str]:
    """The same frames and sound as `pack` stores, as loose files."""
    scale = "scale='if(gt(iw,ih),-1,min(iw,256))':'if(gt(iw,ih),min(ih,256),-1)'"
    words = ["ffmpeg", "-nostdin", "-v", "error", "-threads", "1", "-i", str(video), "-filter_threads", "1"]
    words += ["-vf", f"fps=4,{scale}", "-threads", "1", "-q:v", "3", f"{out}-%06d.jpg"]
    with av.open(video) as container:
        return words + ["-ac", "1", "-ar", "16000", f"{out}.wav"] * bool(container.streams.audio)


def ffmpeg(data: Path) -> None:
    arid, grid = (
        [data / name / row["path"] for row in rows_of(data / name / "labels.csv")] for name in ("arid", "grid")
    )
    awkward = [
        data / "awkward_media" / name
        for name in ("clip_340x256_10s.mp4", "cursed-vfr.mp4", "flipping_a_pancake.mkv", "test.avi")
    ]
    sets = {
        "24 ARID clips": arid[:24],
        "240 ARID clips": arid[:240],
        "100 GRID clips": grid[:100],
        "1000 GRID clips": grid,
    }
    for name, files in (sets | {"8 mixed videos": 2 * awkward, "80 mixed videos": 20 * awkward}).items():
        times: dict[str, list[float]] = {"pack": [], "ffmpeg": []}
        for _ in range(3):
            with TemporaryDirectory() as scratch, ThreadPoolExecutor(own_cores()) as pool:
                copies = [
                    Path(shutil.copyfile(file, Path(scratch, f"{n}{file.suffix}"))) for n, file in enumerate(files)
                ]
                Path(scratch, "t.csv").write_text("path,label\n" + "".join(f"{each.name},x\n" for each in copies))
                times["pack"].append(gatepool("pack t.csv data", Path(scratch))["seconds"])
                commands, start = [ffmpeg_words(each, each.with_suffix("")) for each in copies], time.perf_counter()
                list(pool.map(subprocess.check_call, commands))
                times["ffmpeg"].append(round(time.perf_counter() - start, 2))
        record(FILE, name, {side: statistics.median(own) for side, own in times.items()})


def main() -> None:
    parts = {"start-up": start_up, "videos": videos, "features": features, "ffmpeg": ffmpeg}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    for name in options.only:
        parts[name](options.data.absolute())


if __name__ == "__main__":
    main()
