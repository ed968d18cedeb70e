"""Every pooling method on GRID's sound, with and without its gates, and the set model on picture and sound.

python -m benchmarks.grid DATA/grid/labels.csv [--only poolings sets]
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import gatepool
from benchmarks.accuracy import record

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


def tested(recipe, data, settings):
    with TemporaryDirectory() as scratch:
        gatepool.train(recipe, settings, data=data, out=f"{scratch}/run")
        return gatepool.evaluate(f"{scratch}/run", split="test")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table")
    parser.add_argument("--only", nargs="*", default=["sets", "poolings"])
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        data = Path(scratch, "data")
        gatepool.pack(options.table, data, labels=["sentence"], separator=" ")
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
