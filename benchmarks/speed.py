"""Checks gatepool's results, times it beside the baselines in one run, and writes JSON and a chart.

    python -m benchmarks.speed [--clip VIDEO] [--only SECTION...] [--out FOLDER]

On a CPU the batches are smaller, and the baselines' modes are those that need no CUDA graph.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from datetime import date
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory

import av
import numpy as np
import torch
from PIL import Image

import gatepool
from benchmarks.baselines.plain_pipeline import write_shards
from benchmarks.chart import draw

ON_GPU = torch.cuda.is_available()
SECTIONS = ("checks", "reader", "decoding", "parts", "step", "training", "shapes")
BATCH = 256 if ON_GPU else 80


# The least ratio to a baseline that gatepool is meant to reach on an H100. Every other row's goal is 1.
GOALS = {
    "step, batch 256": {"graphs": 2.0, "expert": 1.45},
    "step, batch 80": {"graphs": 1.8},
    "step, batch 1024": {"graphs": 1.8},
    "peak memory, batch 256": {"graphs": 1.0},
    "pooling": {"graphs": 3.0},
    "gates, experts and loss": {"graphs": 1.3},
    "shards to weights": {"stock WebDataset": 6.0, "DALI's reader and expert": 1.2},
    "reader alone": {"stock WebDataset": 10.0},
    "JPEG frames": {"Pillow": 3.0},
    "re-encoded H.264": {"PyAV": 1.5},
    "video as it came": {"PyAV": 1.5},
}


def row(what: str, unit: str, ours: float, baselines: dict[str, float]) -> dict:
    """A ratio is above 1 where gatepool is ahead."""
    ratios = {name: ours / value if unit.endswith("/s") else value / ours for name, value in baselines.items()}
    found = {"what": what, "unit": unit, "gatepool": ours, "baselines": baselines, "ratios": ratios}
    if not ON_GPU:
        return found
    goals = GOALS.get(what.partition(" (")[0], dict.fromkeys(ratios, 1.0))
    return found | {"goals": goals, "met": all(ratios[name] >= goal for name, goal in goals.items())}


class Benchmark:
    def __init__(self, scratch: Path, clip: Path | None) -> None:
        self.scratch, self._clip = scratch, clip

    def case(self, name: str, *arguments: object, cores: int | None = None) -> dict:
        """A process for each, so that none inherits another's memory, threads or compiled code."""
        result = self.scratch / "result.json"
        pinned = ["taskset", "-c", ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))] if cores else []
        command = [*pinned, sys.executable, "-m", "benchmarks.cases", name, json.dumps(arguments, default=str), result]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{name}{arguments} failed:\n{done.stderr[-3000:]}")
        return json.loads(result.read_text())

    @cached_property
    def features(self) -> Path:
        (folder := self.scratch / "features").mkdir()
        write_shards(folder, 16_384 if ON_GPU else 4096)
        return folder

    def checks(self) -> Iterator[dict]:
        steps, size = (300, {"train.batch": 256}) if ON_GPU else (100, {"train.batch": 8, "model.clusters": [16, 8]})
        reference = {"kernels": "reference", "train.wide": None, "train.graphs": False, "train.precision": "fp32"}
        fast, plain = (
            self.case("loss_curve", self.features, self.scratch / "run", steps, size | path)["losses"]
            for path in ({}, reference)
        )
        yield {"what": f"loss over {steps} steps", "fast_path": fast, "reference_path": plain}
        if not np.allclose(fast, plain, rtol=0.05):
            raise SystemExit(f"the fast path's loss {fast} leaves the reference's {plain}, so nothing is timed")

    def reader(self) -> Iterator[dict]:
        for cores in dict.fromkeys([len(os.sched_getaffinity(0)), 2]):
            baselines = {
                "stock WebDataset": self.case("stock_pipeline", self.features, 256, 12 * cores, True, cores=cores),
                "DALI's reader": self.case("dali", self.features, 256, 120, True, cores=cores),
            }
            ours = self.case("our_loader", self.features, 256, 480, cores=cores)
            yield self._rates(f"reader alone ({cores} cores)", "videos/s", ours, baselines)
        yield {"what": "reader's memory over 10,000 batches", **self.case("reader_memory", self.features, 32, 10_000)}

    def packed(self, video: str) -> Path:
        """64 copies of the clip."""
        table, folder = self.scratch / "clips.csv", self.scratch / video
        if not table.exists():
            clip, names = self._clip or synthetic_clip(self.scratch / "clip.mp4"), [f"{n}.mp4" for n in range(64)]
            for name in names:
                (self.scratch / name).write_bytes(clip.read_bytes())
            table.write_text("path,label\n" + "".join(f"{name},{number % 2}\n" for number, name in enumerate(names)))
        if not folder.exists():
            gatepool.pack(table, folder, video=video)
        return folder

    def decoding(self) -> Iterator[dict]:
        cores = len(os.sched_getaffinity(0))
        layouts = {"frames": ("JPEG frames", 40), "h264": ("re-encoded H.264", 15), "keep": ("video as it came", 6)}
        for video, (what, steps) in layouts.items():
            folder, size = self.packed(video), (32 if ON_GPU else 8, steps * cores)
            plain = self.case("plain_clips", folder, video != "frames", *size)
            baselines = {"Pillow" if video == "frames" else "PyAV": plain}
            yield self._rates(what, "clips/s", self.case("our_loader", folder, *size, ["video"]), baselines)
            if ON_GPU and video != "frames":
                ours = self.case("our_loader", folder, *size, ["video"], True)
                yield self._rates(f"{what} (NVDEC)", "clips/s", ours, baselines)

    def parts(self) -> Iterator[dict]:
        ours, mode = self.case("our_bench", "kernels", BATCH), "graphs" if ON_GPU else "compile"
        for what, name, part in [("pooling", "pooling", "pool"), ("gates, experts and loss", "head", "head")]:
            plain = self.case("plain_part", part, mode, BATCH)["ms"]
            yield row(what, "ms", ours[f"{name}_{'triton' if ON_GPU else 'reference'}_ms"], {mode: plain})

    def step(self) -> Iterator[dict]:
        for batch in (256, 80, 1024) if ON_GPU else (80,):
            modes = ("graphs", "expert") if ON_GPU else ("eager", "compile")
            ours, plain = (
                self.case("our_bench", "step", batch),
                {m: self.case("plain_part", "step", m, batch) for m in modes},
            )
            yield row(f"step, batch {batch}", "ms", ours["step_ms"], {mode: plain[mode]["ms"] for mode in modes})
            if ON_GPU:
                peaks = {mode: plain[mode]["peak_gib"] for mode in modes}
                yield row(f"peak memory, batch {batch}", "GiB", ours["peak_gib"], peaks)

    def training(self) -> Iterator[dict]:
        steps = 480 if ON_GPU else 4
        baselines = {
            "stock WebDataset": self.case("stock_pipeline", self.features, BATCH, steps, False),
            "DALI's reader and expert": self.case("dali", self.features, BATCH, steps, False),
        }
        ours = self.case("our_bench", "train", BATCH, self.features)
        share = {"share_of_step_rate": ours["end_to_end_per_s"] / ours["model_per_s"]}
        yield self._rates("shards to weights", "videos/s", {"per_s": ours["end_to_end_per_s"]}, baselines) | share
        yield {"what": "start-up to the first step", **self.case("start_up", self.features, self.scratch / "started")}

    def shapes(self) -> Iterator[dict]:
        usual = {"frames": 300, "width": 1024, "clusters": 256, "kind": "fp32"}
        changes = {
            "frames": [30, 1000],
            "width": [384, 768, 2048],
            "clusters": [16, 64, 512],
            "kind": ["ragged", "bf16", "input gradient", "evaluation"],
        }
        for name, values in changes.items():
            for value in values:
                found = self.case("pooling_shape", 256 if ON_GPU else 16, *(usual | {name: value}).values())
                what = f"pooling, {value}" if name == "kind" else f"pooling, {name} {value}"
                yield row(what, "ms", found["ms"], {"graphs" if ON_GPU else "compile": found["baseline_ms"]})
        models = {
            "step with trainable encoders": (self.packed("frames"), "gated-netvlad", 64 if ON_GPU else 16, True),
            "evaluation": (self.features, "gated-netvlad-yt8m", 256 if ON_GPU else 16, False),
        }
        for what, arguments in models.items():
            found = self.case("whole_model", *arguments)
            yield row(what, "ms", found["ms"], {"compile": found["baseline_ms"]})

    @staticmethod
    def _rates(what: str, unit: str, ours: dict, baselines: dict[str, dict]) -> dict:
        return row(what, unit, ours["per_s"], {name: found["per_s"] for name, found in baselines.items()})


def synthetic_clip(path: Path) -> Path:
    """Ten seconds of a drifting texture, 340 by 256, with x264's default settings."""
    noise = np.random.default_rng(0).integers(256, size=(90, 160, 3), dtype=np.uint8)
    texture = np.asarray(Image.fromarray(noise).resize((960, 560), Image.Resampling.BICUBIC))
    with av.open(path, "w") as container:
        stream = container.add_stream("libx264", 30, width=340, height=256)
        for number in range(300):
            view = np.ascontiguousarray(texture[number : number + 256, 2 * number : 2 * number + 340])
            container.mux(stream.encode(av.VideoFrame.from_ndarray(view)))
        container.mux(stream.encode())
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--clip", type=Path, help="an H.264 .mp4 to decode, in place of a synthetic one")
    parser.add_argument(
        "--only", nargs="+", choices=SECTIONS, default=SECTIONS, help="the other sections' rows are kept"
    )
    parser.add_argument("--out", type=Path, default=Path(__file__).parent / "results")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    path = options.out / f"speed-{'gpu' if ON_GPU else 'cpu'}.json"
    sections = json.loads(path.read_text()) if path.exists() else {}

    with TemporaryDirectory() as scratch:
        benchmark = Benchmark(Path(scratch), options.clip)
        context = benchmark.case("describe") | {"date": str(date.today())}
        for name in options.only:
            sections[name] = {"machine": context, "rows": []}
            for found in getattr(benchmark, name)():
                print(json.dumps(found), flush=True)
                sections[name]["rows"].append(found)
            path.write_text(json.dumps(sections, indent=1) + "\n")
    title = f"{context['device']}, {context['cores_per_rank']} cores, torch {context['versions']['torch']}"
    rows = [each for name in SECTIONS for each in sections.get(name, {}).get("rows", []) if "ratios" in each]
    draw(rows, title, path.with_suffix(".png"))


if __name__ == "__main__":
    main()
