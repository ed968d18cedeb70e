"""Trains the recipes on real data through the command line, and records each test score.

    python -m benchmarks.accuracy DATA [--only grid yt8m]

DATA holds grid/labels.csv with its videos, and yt8m/train and yt8m/test with their TFRecords.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.recording import gatepool, record

# A recipe, and the source and options of each `pack`.
EXPERIMENTS = {
    "grid": ("gated-netvlad", [["grid/labels.csv", "--labels", "sentence", "--separator", " "]]),
    "yt8m": ("gated-moe", [["yt8m/train", "--split", "train"], ["yt8m/test", "--split", "test"]]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=EXPERIMENTS, default=EXPERIMENTS)
    options = parser.parse_args()
    for name in options.only:
        recipe, sources = EXPERIMENTS[name]
        with TemporaryDirectory() as scratch:
            start = time.perf_counter()
            for source, *flags in sources:
                gatepool("pack", options.data / source, f"{scratch}/data", *flags)
            validation = gatepool("train", recipe, f"data={scratch}/data", f"out={scratch}/run")
            test = gatepool("eval", f"{scratch}/run", "--split", "test")
        result = {
            "recipe": recipe,
            "val_gap": validation["gap"],
            "test": test,
            "seconds": round(time.perf_counter() - start),
        }
        record("accuracy.json", name, result)


if __name__ == "__main__":
    main()
