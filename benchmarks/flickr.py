"""Retrieval and captioning on Flickr8k, from frozen ResNet-50 features.

    python -m benchmarks.flickr DATA/flickr8k WORK [--only NAME...]

WORK keeps the features and the runs, so the same command continues where it was stopped.
"""

import argparse
import shutil
from pathlib import Path

import gatepool
from benchmarks.recording import record
from gatepool.config import load_config

# A recipe and the changes that fit it to a CPU. A part of the validation split chooses each checkpoint.
SHARED = {"train.precision": "bf16", "validation_subset": 200}
NARROW = {"model.width": 128, "model.word_width": 128}
EXPERIMENTS = {
    "vsepp": ("vsepp", {"validation_subset": None}),
    "scan": ("scan", {}),
    "imram": ("imram", NARROW | {"train.epochs": 5, "stages.0.epochs": 0.5}),
    "sgraf": (
        "sgraf",
        NARROW | {"model.similarity_width": 32, "train.batch": 32, "train.epochs": 4},
    ),
    "vilbert": ("vilbert", {"validation_subset": 100, "stages.0.epochs": 2, "train.epochs": 3}),
    "mean-pool-lstm": ("mean-pool-lstm", {"train.epochs": 12, "validation_subset": 300}),
    "show-attend-tell": ("show-attend-tell", {"train.epochs": 10, "validation_subset": 300}),
    "aoanet": ("aoanet", {"train.epochs": 10, "validation_subset": 300}),
}
TEST_ITEMS = {"vilbert": 200}


def features(source: Path, work: Path) -> Path:
    if not (work / "images" / "gatepool.json").exists():
        gatepool.pack(source, work / "images")
    gatepool.extract(
        work / "images", work / "features", {"image": "microsoft/resnet-50"}, size=160, pca=512, precision="bf16"
    )
    return work / "features"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="*", choices=EXPERIMENTS, default=EXPERIMENTS)
    options = parser.parse_args()
    data = features(options.source, options.work)
    for name in options.only:
        recipe, changes = EXPERIMENTS[name]
        run, result = options.work / name, {"recipe": recipe, "changes": SHARED | changes}
        if recipe == "aoanet":
            # The same run without its last stage, which the whole recipe then continues.
            first = {"stages": load_config(recipe, {"data": "", "out": ""}).stages[:-1]}
            if not (before := options.work / "aoanet, before self-critical training").exists():
                gatepool.train(recipe, SHARED | changes | first, data=data, out=run)
                shutil.copytree(run, before)
            record("flickr.json", before.name, {"test": gatepool.evaluate(before, split="test")})
        result["validation"] = gatepool.train(recipe, SHARED | changes, data=data, out=run)
        del result["validation"]["run"]
        result["test"] = gatepool.evaluate(run, split="test", subset=TEST_ITEMS.get(name))
        if recipe == "mean-pool-lstm":
            result["greedy"] = gatepool.evaluate(run, split="test", beam=1)
        record("flickr.json", name, result)


if __name__ == "__main__":
    main()
