"""Each new trial's params, as a function of the seed, its number and the ledger."""

import math
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.trial import FrozenTrial, TrialState, create_trial

from gatepool.config.space import Domain, Params, domains, grid_points, own_params
from gatepool_launch.tuning.ledger import Search, Trial

_RANDOM_TRIALS = 8
"""Before Optuna's model takes over."""
_FACTORS, _REDRAW_CHANCE = (0.8, 1.25), 0.25


def next_params(search: Search) -> Params:
    config, number = search.config, len(search.trials)
    space, points = domains(config), grid_points(config)
    drawn = {key: domain for key, domain in space.items() if domain.kind != "grid"}
    if number == 0 and (own := own_params(config)):
        return own  # The recipe itself, which the rest have to beat.

    seed = int(np.random.SeedSequence([config.seed, number]).generate_state(1)[0])
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
    if config.tune.searcher == "optuna":
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
    study = optuna.create_study(direction="maximize", sampler=sampler)
    study.add_trials([_as_optuna(search, trial, drawn) for trial in search.trials])
    chosen = study.ask({key: _distribution(domain) for key, domain in drawn.items()}).params
    params = {
        key: _tidy(domain, chosen[key]) if domain.is_range else domain.values[chosen[key]]
        for key, domain in drawn.items()
    }
    params |= points[number % len(points)]
    return {key: params[key] for key in space}


def perturbed(domain: Domain, value: Any, random: np.random.Generator) -> Any:
    """A value near this one, or now and then any other."""
    if not domain.is_range:
        nearby = domain.values.index(value) + random.choice([-1, 1])
        place = random.integers(len(domain.values)) if random.random() < _REDRAW_CHANCE else nearby
        return domain.values[np.clip(place, 0, len(domain.values) - 1)]
    low, high = domain.values
    if not value or random.random() < _REDRAW_CHANCE:
        return _tidy(
            domain, math.exp(random.uniform(*np.log([low, high]))) if domain.is_log else random.uniform(low, high)
        )
    return _tidy(domain, value * random.choice(_FACTORS))


def _tidy(domain: Domain, value: float) -> float:
    """Three digits, so that what a table shows is what was trained."""
    low, high = domain.values
    digits = 3 + max(0, math.floor(math.log10(max(abs(low), abs(high)) / (high - low))))
    tidy: float = min(max(round(value) if domain.is_integer else float(f"{value:.{digits}g}"), low), high)
    return tidy


def _distribution(domain: Domain) -> BaseDistribution:
    if not domain.is_range:  # By place, because Optuna takes no list as a choice.
        return CategoricalDistribution(range(len(domain.values)))
    low, high = domain.values
    return (IntDistribution if domain.is_integer else FloatDistribution)(low, high, log=domain.is_log)


def _as_optuna(search: Search, trial: Trial, space: dict[str, Domain]) -> FrozenTrial:
    """A stopped trial ranks by how far it came and then by its score, and a failed one last."""
    states = {"unfinished": TrialState.RUNNING, "finished": TrialState.COMPLETE}
    score = search.score(trial)
    return create_trial(
        state=states.get(trial.status, TrialState.PRUNED),
        value=score if trial.status == "finished" else None,
        intermediate_values={} if score is None else {len(trial.scores): score},
        params={
            key: trial.params[key] if domain.is_range else domain.values.index(trial.params[key])
            for key, domain in space.items()
        },
        distributions={key: _distribution(domain) for key, domain in space.items()},
    )
