"""Source-only, JAN and HiGAN over five seeds, on a controlled shift and from Flickr8k's stills to ARID's dark videos.

python -m benchmarks.transfer DATA WORK [--only shift arid]
"""

import argparse
import csv
from pathlib import Path
from tempfile import TemporaryDirectory

import gatepool
from benchmarks import shift
from benchmarks.recording import over_seeds, record

SHARED_CLASSES = ("Jump", "Run", "Sit", "Stand", "Walk")


def controlled(_, work):
    for domain, counts, seed in (("image", {"train": 400}, 10), ("video", {"train": 300, "test": 400}, 11)):
        if not (work / domain).exists():
            gatepool.pack(shift.samples(domain, counts, seed), work / domain)
    return work / "image", work / "video"


def stills_and_arid(data, work):
    """Every still is a source image."""
    for domain, table in (("image", data / "action_stills/labels.csv"), ("video", data / "arid/labels.csv")):
        samples = (
            {
                domain: table.parent / row["path"],
                "label": row["label"],
                "split": row["split"] if domain == "video" else "train",
            }
            for row in csv.DictReader(table.read_text().splitlines())
            if row["label"] in SHARED_CLASSES
        )
        if not (work / domain).exists():
            gatepool.pack(samples, work / domain)
        gatepool.extract(work / domain, work / f"{domain} features", {domain: "microsoft/resnet-50"}, size=128, grid=1)
    return work / "image features", work / "video features"


def main() -> None:
    experiments = {"shift": controlled, "arid": stills_and_arid}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--only", nargs="+", choices=experiments, default=experiments)
    options = parser.parse_args()
    for name in options.only:
        source, data = experiments[name](options.data, options.work / name)
        for recipe in ("source-only", "jan", "higan"):
            scores = []
            for seed in range(5):
                with TemporaryDirectory() as run:
                    gatepool.train(recipe, data=data, source=source, out=run, seed=seed)
                    test = gatepool.evaluate(run, split="test")
                scores.append(test["top1"])
            record("transfer.json", f"{name}, {recipe}", over_seeds(scores) | {"count": test["count"]})


if __name__ == "__main__":
    main()
