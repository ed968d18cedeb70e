"""The usual way to tune a trainer: a function that Ray Tune starts in a fresh process for each trial."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from gatepool_launch.rays.cluster import ray_cluster
from gatepool_launch.tuning.ledger import Search


def trial(task):
    from ray import tune

    from gatepool.config import Config
    from gatepool.engine.training import opened

    with opened(Config.model_validate_json(task["settings"])) as trainer:
        for progress in trainer.rounds():
            tune.report({"rung": len(progress.scores), "best": max(progress.scores)})


def main(folder):
    """Runs the trials of a finished search again, in their order, with its ASHA settings and one core each."""
    search = Search.open(Path(folder))
    with ray_cluster(None), TemporaryDirectory() as scratch:
        from ray import tune
        from ray.tune.schedulers import ASHAScheduler

        search.config.out = scratch
        settings, options = [search.trial_config(each).model_dump_json() for each in search.trials], search.config.tune
        results = tune.Tuner(
            trial,
            param_space={"settings": tune.grid_search(settings)},
            tune_config=tune.TuneConfig(
                scheduler=ASHAScheduler("rung", "best", "max", 1000, options.grace, options.reduction),
                trial_dirname_creator=lambda each: each.trial_id,
            ),
            run_config=tune.RunConfig(storage_path=scratch, verbose=0),
        ).fit()
    assert not results.errors
    rungs, best = zip(*((result.metrics["rung"], result.metrics["best"]) for result in results), strict=True)
    print(json.dumps({"rungs": sum(rungs), "best": max(best)}))


if __name__ == "__main__":
    main(sys.argv[1])
