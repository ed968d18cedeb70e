"""Each classifier's training step beside the same model in plain torch under torch.compile, with stock fused Adam.

python -m benchmarks.steps [--only RECIPE...]
"""

import argparse
from contextlib import closing
from tempfile import TemporaryDirectory

import numpy as np
import torch

import gatepool
from benchmarks.baselines.plain_netvlad import stock_update
from benchmarks.recording import record
from gatepool.bench.kernels import forward_and_back, graphed
from gatepool.bench.timing import seconds_each
from gatepool.config import load_config
from gatepool.data.loader import Loader
from gatepool.data.streams import MAIN, Streams
from gatepool.engine.scoring import task_with
from gatepool.engine.stepper import Stepper
from gatepool.parallel import join_ranks, local_device
from gatepool_kernels import use_backend

DEVICE = local_device()
ON_GPU = DEVICE.type == "cuda"
RECIPES = [
    *("gated-netvlad", "gated-netrvlad", "gated-netfv", "nextvlad", "soft-dbow", "gated-dbof", "gru", "lstm"),
    *("gated-moe", "deep-sets", "set-transformer", "early-fusion", "late-fusion", "lmf", "tmc", "cmml"),
]
PUBLISHED = {"gated-netvlad": "gated-netvlad-yt8m", "gated-netfv": "gated-netfv-yt8m", "nextvlad": "nextvlad-yt8m"}
# Frames, the modalities' widths, classes and the batch. The large size is YouTube-8M's.
SIZES = {"small": (32, (256, 64), 50, 32), "large": (300, (1024, 128), 3862, 256 if ON_GPU else 16)}
GOALS = {"gated-netfv": 1.5, "nextvlad": 1.5}


def pack_random(folder, frames, widths, classes, batch):
    random = np.random.default_rng(0)
    samples = (
        {"label": classes - 1 - number % classes, "split": "train" if number else "val"}
        | {f"x{width}": random.integers(256, size=(frames, width), dtype=np.uint8) for width in widths}
        for number in range(2 * batch)
    )
    gatepool.pack(samples, folder, workers=1)


def our_step(config, loader, streams, example):
    with closing(Stepper(task_with(None, loader.schema, config, DEVICE), config.train, DEVICE)) as stepper:
        stepper.prepare(streams)
        return seconds_each(lambda: stepper.step([example], 1e-4), DEVICE, 1), stepper.graphs


def step_times(recipe, folder, batch):
    """In milliseconds. Where ours is replayed from a CUDA graph, so is the baseline."""
    config = load_config(recipe, {"data": folder, "out": "", "train.batch": batch})
    loader = Loader.for_training(folder, None, config.input, DEVICE)
    streams = Streams({MAIN: loader}, config.train)
    (example,) = streams.first(1)
    ours, graphs = our_step(config, loader, streams, example)
    torch.compiler.reset()
    task = task_with(None, loader.schema, config, DEVICE)
    with use_backend("reference"):
        compiled, update = torch.compile(task, dynamic=False), stock_update(task, capturable=graphs)
        backward = forward_and_back(task, lambda: sum(compiled(example).values()), None, DEVICE, ON_GPU)

        def step():
            backward()
            update()

        plain = seconds_each(graphed(step, DEVICE) if graphs else step, DEVICE, 1)
    return {"ms": round(1e3 * ours, 2), "compiled_ms": round(1e3 * plain, 2), "ratio": round(plain / ours, 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=RECIPES, default=RECIPES)
    options = parser.parse_args()
    join_ranks(even_alone=True)
    with TemporaryDirectory() as scratch:
        for size, shape in SIZES.items():
            pack_random(f"{scratch}/{size}", *shape)
        for recipe in options.only:
            result = {
                "small": step_times(recipe, f"{scratch}/small", SIZES["small"][-1]),
                "large": step_times(PUBLISHED.get(recipe, recipe), f"{scratch}/large", SIZES["large"][-1]),
            }
            if ON_GPU:
                result["met"] = result["small"]["ratio"] >= 1 and result["large"]["ratio"] >= GOALS.get(recipe, 1)
            record(f"steps-{'gpu' if ON_GPU else 'cpu'}.json", recipe, result)


if __name__ == "__main__":
    main()
