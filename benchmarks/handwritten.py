"""TMC and CMML on the six views of UCI's handwritten digits, over five seeds.

python -m benchmarks.handwritten DATA/handwritten/handwritten_6views.mat [--only tmc cmml] [--work DIR]
"""

import argparse
import statistics
from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.io import loadmat

import gatepool
from benchmarks.recording import over_seeds, record

SEEDS, VIEWS = range(5), [f"x{number}" for number in range(1, 7)]


def samples(digits, split, labelled=1.0, noisy=None):
    """`noisy` is a view to replace by uniform noise over the range that it has in training."""
    views, random = {view: digits[f"{view}_{split}"].astype("f4") for view in VIEWS}, np.random.default_rng(0)
    if noisy:
        seen = digits[f"{noisy}_train"]
        views[noisy] = random.uniform(seen.min(0), seen.max(0), views[noisy].shape)
    labels = digits[f"gt_{split}"].ravel() - 1
    for row, chance in enumerate(random.permutation(len(labels)) / len(labels)):
        label = labels[row] if chance < labelled else None
        yield {"split": split, "label": label, **{view: values[row] for view, values in views.items()}}


def trained(recipe, data, **settings):
    """Each checkpoint is chosen on a tenth of the labelled training samples."""
    runs = [data.with_name(f"{recipe}-{data.name}-{seed}-{len(settings)}") for seed in SEEDS]
    for seed, run in zip(SEEDS, runs, strict=True):
        gatepool.train(recipe, settings, data=data, out=run, seed=seed)
    scores = [gatepool.evaluate(run, split="test")["top1"] for run in runs]
    return runs, over_seeds(scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("digits")
    parser.add_argument("--only", nargs="*", default=["tmc", "cmml"])
    parser.add_argument("--work", help="a new folder that keeps the runs, and the dataset as `whole`")
    options = parser.parse_args()
    digits = loadmat(options.digits)

    def packed(name, *parts):
        gatepool.pack((sample for part in parts for sample in part), Path(scratch, name), workers=1)
        return Path(scratch, name)

    with nullcontext(options.work) if options.work else TemporaryDirectory() as scratch:
        whole = packed("whole", samples(digits, "train"), samples(digits, "test"))
        if "tmc" in options.only:
            runs, result = trained("tmc", whole)
            tests = {"none": whole} | {view: packed(view, samples(digits, "test", noisy=view)) for view in VIEWS}
            result["with_noise_in"] = {}
            for view, data in tests.items():
                found = [gatepool.evaluate(run, data=data, split="test") for run in runs]
                kept = [name for name in found[0] if name == "top1" or name.startswith("uncertainty")]
                result["with_noise_in"][view] = {name: statistics.mean(each[name] for each in found) for name in kept}
            record("handwritten.json", "tmc", result)
        if "cmml" in options.only:
            few = packed("few", samples(digits, "train", labelled=0.3), samples(digits, "test"))
            record("handwritten.json", "cmml, 30% labelled", trained("cmml", few)[1])
            record(
                "handwritten.json",
                "cmml, those labels alone",
                trained("cmml", few, **{"train.streams.unlabelled": 0})[1],
            )


if __name__ == "__main__":
    main()
