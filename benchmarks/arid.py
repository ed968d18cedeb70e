"""ARID from its files to a prediction, by the README's commands, and the same training with four more seeds.

python -m benchmarks.arid DATA/arid WORK
"""

import argparse
import time
from pathlib import Path

from benchmarks.recording import gatepool, over_seeds, record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("arid", type=Path)
    parser.add_argument("work", type=Path)
    options = parser.parse_args()
    data, features, run, model = (options.work / name for name in ("data", "features", "run", "model"))

    start = time.perf_counter()
    gatepool("pack", options.arid / "labels.csv", data)
    gatepool("extract", data, features, "video=facebook/dinov2-small")
    validation = gatepool("train", "gated-netvlad", f"data={features}", f"out={run}")
    gatepool("report", run)
    gatepool("export", run, model)
    (prediction,) = gatepool("predict", model, options.arid / "originals/24.mp4")["predictions"]
    seconds = round(time.perf_counter() - start)

    scores = [gatepool("eval", model, "--split", "test")["top1"]]
    for seed in range(1, 5):
        gatepool("train", "gated-netvlad", f"data={features}", f"out={run}-{seed}", f"seed={seed}")
        scores.append(gatepool("eval", f"{run}-{seed}", "--split", "test")["top1"])
    result = {"seconds": seconds, "validation": {name: validation[name] for name in ("count", "top1")}}
    record("accuracy.json", "arid", result | {"test": over_seeds(scores), "labels": prediction["labels"]})


if __name__ == "__main__":
    main()
