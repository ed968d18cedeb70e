"""Population-based training (Jaderberg et al., 2017). The members wait for each other at every rung."""

import logging

import numpy as np

from gatepool.config.space import as_train_key, domains
from gatepool.engine.run import FIXED_KEYS, Run
from gatepool.storage import copy_folder, remove
from gatepool_launch.tuning.ledger import Exchange, Search, Trial
from gatepool_launch.tuning.sampling import perturbed

log = logging.getLogger("gatepool.tune")

_REPLACED_SHARE = 0.25


def is_mutable(key: str) -> bool:
    """Whether trained weights and moments can go on under another value. The other keys are only inherited."""
    if (key := as_train_key(key)).startswith("train."):
        return key not in (*FIXED_KEYS, "train.epochs", "train.steps")
    return key.endswith("dropout") or key in ("model.norm_momentum", "input.pictures.zoom", "input.pictures.flip")


def exchange(search: Search) -> None:
    """Each of the worst quarter goes on as a copy of one of the best, with its params changed a little."""
    rung = search.exchanged + 1
    members = sorted((t for t in search.trials if t.status == "unfinished"), key=lambda trial: trial.scores[rung - 1])
    count = min(len(members) // 2, int(np.ceil(len(members) * _REPLACED_SHARE)))
    random = np.random.default_rng([search.config.seed, rung])
    dropped = [search.out / trial.folder for trial in members[:count]]
    copies = {}
    for trial in members[:count]:
        source = members[-1 - random.integers(count)]
        params = {
            key: perturbed(domain, source.params[key], random) if is_mutable(key) else source.params[key]
            for key, domain in domains(search.config).items()
        }
        history = [*trial.exchanges, Exchange(rung=rung, source=source.number, params=trial.params)]
        changes = {"number": trial.number, "params": params, "seconds": trial.seconds, "exchanges": history}
        copies[trial.number] = source.model_copy(update=changes, deep=True)
        _fork(search, source, copies[trial.number])
        log.info("rung %d: trial %d goes on from trial %d", rung, trial.number, source.number)
    # The copies count from here. Until now a kill or an error would have left each member its own run.
    search.trials, search.exchanged = [copies.get(trial.number, trial) for trial in search.trials], rung
    search.store()
    for folder in dropped:
        remove(folder)


def _fork(search: Search, source: Trial, target: Trial) -> None:
    old, new = search.out / source.folder, search.out / target.folder
    remove(new)
    copy_folder(old, new)
    Run.open(old).model_copy(update={"config": search.trial_config(target)}).store(new)
