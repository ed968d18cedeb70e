"""One sitting of a search, as a Ray Tune experiment."""

import logging
import os
import signal
from tempfile import TemporaryDirectory

from ray import tune

from gatepool import GatepoolError, Stopped
from gatepool_launch.launchers.processes import forwarding_signals
from gatepool_launch.tuning.conductor import Conductor, LedgerScheduler, LedgerSearcher, LedgerStopper
from gatepool_launch.tuning.ledger import Search
from gatepool_launch.tuning.resources import Allotment
from gatepool_launch.tuning.table import live_table
from gatepool_launch.tuning.trainable import TrialRanks

_LOST_NODES = 5
"""That one trial survives."""


def run_trials(search: Search, allotment: Allotment) -> None:
    os.environ |= {
        "RAY_AIR_NEW_OUTPUT": "0",
        "TUNE_MAX_PENDING_TRIALS_PG": str(allotment.at_once),
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_DISABLE_SIGINT_HANDLER": "1",
        "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
        "TUNE_FORCE_TRIAL_CLEANUP_S": "1",
    }
    logging.getLogger("ray.tune").setLevel(logging.ERROR)
    with live_table(search) as show, TemporaryDirectory(prefix="gatepool-") as scratch:
        conductor = Conductor(search, allotment, show)
        try:
            with forwarding_signals(lambda number: setattr(conductor, "signal", number)):
                tune.run(
                    TrialRanks,
                    search_alg=LedgerSearcher(conductor),
                    scheduler=LedgerScheduler(conductor),
                    stop=LedgerStopper(conductor),
                    num_samples=-1,
                    resources_per_trial=tune.PlacementGroupFactory([{}, *[allotment.each_rank] * allotment.ranks]),
                    reuse_actors=True,
                    max_failures=_LOST_NODES,
                    raise_on_failed_trial=False,
                    storage_path=scratch,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                    verbose=0,
                )
        finally:
            search.store()
    if conductor.fault:
        raise GatepoolError(conductor.fault)
    if conductor.signal or search.has_work():  # Tune takes SIGUSR1 itself, and just returns.
        raise Stopped(conductor.signal or signal.SIGUSR1)
