"""A rank's start-up on an index of YouTube-8M's size, and on ten times that.

The shards are sparse files, so only the index takes disk: about 5 GB at the larger size.

    python -m benchmarks.index_scale
"""

import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from benchmarks.recording import write_results
from gatepool.bench.synthetic import CLASSES, FRAMES, WIDTHS
from gatepool.config import load_config
from gatepool.data.index import MODALITY_COLUMNS, SAMPLE_COLUMNS, Encoding
from gatepool.data.loader import Loader
from gatepool.data.manifest import MANIFEST, Manifest
from gatepool.data.scan import Scan
from gatepool.data.writing import add_split
from gatepool.engine.planning import plan_run
from gatepool.schema import Classes, Modality

SHARDS, SHARD_SAMPLES = 3844, 1041
_SAMPLE_BYTES = 350_000


def write_dataset(folder, shards):
    random, count = np.random.default_rng(0), SHARD_SAMPLES
    labels = pa.array(random.integers(CLASSES, size=(count, 3)).astype(str).tolist(), SAMPLE_COLUMNS["labels"])
    shared, start = {"key": pa.array([f"{n:08d}" for n in range(count)], SAMPLE_COLUMNS["key"]), "labels": labels}, 0
    for name, width in WIDTHS.items():
        offsets = [[start + n * _SAMPLE_BYTES] for n in range(count)]
        parts = ([FRAMES] * count, [Encoding.UINT8] * count, offsets, [[FRAMES * width]] * count)
        for (part, kind), values in zip(MODALITY_COLUMNS.items(), parts, strict=True):
            shared[f"{name}/{part}"] = pa.array(values, kind)
        start += FRAMES * width
    modalities = {name: Modality(kind="features", width=width, dtype="uint8") for name, width in WIDTHS.items()}

    scans = []
    for number in range(shards):
        with (path := folder / f"train-{number:06d}.tar").open("wb") as file:
            size = file.truncate(count * _SAMPLE_BYTES)
        table = pa.table(shared | {"group": random.integers(2**64, size=count, dtype=np.uint64)})
        scans.append(Scan(path, table, size, modalities=modalities))
    manifest = Manifest(classes=Classes(names=list(map(str, range(CLASSES))), numeric=True))
    add_split(manifest, folder, "train", scans, {str(number): number for number in range(CLASSES)})
    manifest.write(folder / MANIFEST)


def _start(folder):
    """From the config to a first batch, late in the first epoch, as a resumed rank would."""
    tracemalloc.start()
    start = time.perf_counter()
    run, ((streams, validation),) = plan_run(load_config("gated-netvlad-yt8m", {"data": folder, "out": folder / "run"}))
    training = streams["data"]
    loaders = [
        Loader(split, run.data_schema, run.config.input, torch.device("cpu")) for split in (training, validation)
    ]
    batch = loaders[0].read(next(loaders[0].plans(0, len(training) - 100, 8, 8)))
    assert batch.labels.shape == (8, 3)
    held, peak = tracemalloc.get_traced_memory()
    return {
        "samples": len(training) + len(validation),
        "seconds": round(time.perf_counter() - start, 2),
        "index_mb": round((folder / "train.index.arrow").stat().st_size / 1e6),
        "held_mb": round((held + pa.total_allocated_bytes()) / 1e6),
        "peak_mb": round((peak + pa.default_memory_pool().max_memory()) / 1e6),
    }


def start_up(shards):
    """The memory is the rank's own. The index is mapped, and so shared by a node."""
    spawning = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, spawning as process:
        write_dataset(Path(folder), shards)
        return {"shards": shards} | process.submit(_start, Path(folder)).result()


if __name__ == "__main__":
    write_results("index-scale.json", results := [start_up(SHARDS), start_up(10 * SHARDS)])
    print(results)
