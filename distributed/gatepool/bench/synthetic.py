from collections.abc import Iterator
from pathlib import Path

import numpy as np

from gatepool.data.sources.item import Sample
from gatepool.data.writing import write_tar

FRAMES, WIDTHS, CLASSES = 300, {"rgb": 1024, "audio": 128}, 3862
_SHARD_SAMPLES, _VALIDATION_SAMPLES = 512, 16


def write_synthetic(folder: Path, count: int) -> None:
    """Stock WebDataset tars of random bytes, shaped as YouTube-8M's frame-level records."""
    random = np.random.default_rng(0)

    def samples(keys: range) -> Iterator[Sample]:
        for key in keys:
            arrays = {
                f"{name}.npy": random.integers(0, 256, (FRAMES, width), np.uint8) for name, width in WIDTHS.items()
            }
            labels = random.choice(CLASSES, 3, replace=False).tolist() if key else [0, 1, CLASSES - 1]
            yield {"__key__": f"{key:08d}", **arrays, "labels.json": labels}

    for start in range(0, count, _SHARD_SAMPLES):
        write_tar(folder / f"train-{start:08d}.tar", samples(range(start, min(start + _SHARD_SAMPLES, count))))
    write_tar(folder / "val.tar", samples(range(count, count + _VALIDATION_SAMPLES)))
