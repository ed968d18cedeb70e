"""A search of `gated-moe`'s default space on YouTube-8M's video-level features. Only its winner meets the test split.

    python -m benchmarks.search DATA WORK

DATA is as for benchmarks.accuracy. WORK keeps the dataset and the search, so the same command continues it.
"""

import argparse
from pathlib import Path

from benchmarks.accuracy import EXPERIMENTS
from benchmarks.recording import gatepool, record


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--trials", type=int, default=20)
    options = parser.parse_args()
    recipe, sources = EXPERIMENTS["yt8m"]
    data, search = options.work / "data", options.work / "search"
    for source, *flags in [] if data.exists() else sources:
        gatepool("pack", options.data / source, data, *flags)

    found = gatepool("tune", recipe, f"data={data}", f"out={search}", "--trials", options.trials)
    trials = [
        {name: trial[name] for name in ("number", "status", "score", "rungs", "seconds", "params")}
        for trial in found["trials"]
    ]
    test = gatepool("eval", search / "best", "--split", "test")
    record("search.json", "yt8m", {"recipe": recipe, "test": test, "trials": trials})


if __name__ == "__main__":
    main()
