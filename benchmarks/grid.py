"""On GRID: every pooling method on the sound, with and without its gates; the set model; and four captioners.

python -m benchmarks.grid DATA [--only poolings sets captions]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import gatepool
from benchmarks.recording import record

# Each method runs in the recipe that is named for it. Mean and max have none, and take NetVLAD's.
RECIPES = {
    "netvlad": "gated-netvlad",
    "netrvlad": "gated-netrvlad",
    "netfv": "gated-netfv",
    "nextvlad": "nextvlad",
    "soft-dbow": "soft-dbow",
    "gated-dbof": "gated-dbof",
    "gru": "gru",
    "lstm": "lstm",
    "mean": "gated-netvlad",
    "max": "gated-netvlad",
}
SLOTS = ["command", "color", "preposition", "letter", "digit", "adverb"]


def tested(recipe, data, settings):
    with TemporaryDirectory() as scratch:
        gatepool.train(recipe, settings, data=data, out=f"{scratch}/run")
        return gatepool.evaluate(f"{scratch}/run", split="test")


def captions(data, flickr, images):
    gatepool.pack(flickr, images)
    experiments = {
        "fgm": ("fgm", {"train.epochs": 20}),
        "lstm": ("mean-pool-lstm", {}),
        "lstm on netvlad": ("mean-pool-lstm", {"model.pooling": "netvlad"}),
        "lstm pretrained on images": ("mean-pool-lstm", {"source": images, "stages.0.epochs": 3}),
    }
    for name, (recipe, settings) in experiments.items():
        record("grid.json", f"captions, {name}", tested(recipe, data, settings))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="holds grid/ and flickr8k/")
    parser.add_argument("--only", nargs="*", default=["sets", "poolings", "captions"])
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        gatepool.pack(options.data / "grid/labels.csv", data, labels=SLOTS, captions="sentence")
        if "captions" in options.only:
            captions(data, options.data / "flickr8k", Path(scratch, "images"))
        if "sets" in options.only:
            record("grid.json", "deep-sets", tested("deep-sets", data, {}))
        for pooling, recipe in RECIPES.items() if "poolings" in options.only else ():
            result = {"recipe": recipe}
            for gated in (False, True):
                model = {"pooling": pooling, "hidden_gate": gated, "class_gate": gated}
                result["gated" if gated else "plain"] = tested(recipe, data, {"modalities": "audio", "model": model})
            record("grid.json", pooling, result)


if __name__ == "__main__":
    main()
