"""Trials an hour of `gatepool tune` beside the usual Ray Tune set-up, and the best trial trained again alone.

python -m benchmarks.tuning NAME RECIPE DATA [--trials N] [KEY=VALUE ...]
"""

import argparse
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.recording import gatepool, record


def timed(work):
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("name", "recipe", "data"):
        parser.add_argument(name)
    parser.add_argument("settings", nargs="*")
    parser.add_argument("--trials", type=int, default=32)
    options = parser.parse_intermixed_args()
    os.environ["OMP_NUM_THREADS"] = "1"

    with TemporaryDirectory() as scratch:
        # Random search, so that the trials do not depend on the order in which earlier ones end.
        words = [
            f"data={options.data}",
            f"out={scratch}/search",
            "tune.searcher=random",
            "tune.cpus=1",
            *options.settings,
        ]
        ours, our_seconds = timed(lambda: gatepool("tune", options.recipe, *words, "--trials", options.trials))
        baseline = [sys.executable, "-m", "benchmarks.baselines.plain_tune", f"{scratch}/search"]
        printed, plain_seconds = timed(lambda: subprocess.run(baseline, stdout=subprocess.PIPE, check=True).stdout)
        alone = gatepool("train", Path(scratch, "search", "best.yaml"), f"out={scratch}/alone")

    plain, rungs = json.loads(printed.splitlines()[-1]), sum(trial["rungs"] for trial in ours["trials"])
    result = {
        "recipe": " ".join([options.recipe, *options.settings]),
        "trials": options.trials,
        "gatepool": {
            "per_hour": round(3600 * options.trials / our_seconds),
            "rungs": rungs,
            "best": ours["best"]["score"],
        },
        "fresh_processes": {"per_hour": round(3600 * options.trials / plain_seconds), **plain},
        "ratio": round(plain_seconds / our_seconds, 2),
        "best_trained_alone": alone[ours["metric"]],
    }
    record("tuning.json", options.name, result)


if __name__ == "__main__":
    main()
