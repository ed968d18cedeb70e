import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatepool.config.space import Domain, domains, load_search
from gatepool_launch.tuning.ledger import Search, Trial
from gatepool_launch.tuning.sampling import next_params, perturbed
from gatepool_launch.tuning.table import live_table


def searched(count, settings, score=lambda params: 0):
    config = load_search("gated-netvlad", {"data": "d", "out": "o"} | settings)
    search = Search(config=config, data_fingerprint="", rung_samples=1, metric="gap")
    for number in range(count):
        params = next_params(search)
        search.trials.append(Trial(number=number, params=params, status="finished", metrics={"gap": score(params)}))
    return search


def test_the_recipe_is_the_first_trial_and_the_rest_lie_in_the_space():
    search = searched(12, {})
    assert search.trials[0].params["train.lr"] == search.config.train.lr
    assert all(trial.params[key] in domain for trial in search.trials for key, domain in domains(search.config).items())
    assert len({trial.params["train.lr"] for trial in search.trials}) == 12
    assert searched(12, {}).trials == search.trials != searched(12, {"seed": 1}).trials


def test_a_search_keeps_its_grids_order_when_it_is_continued():
    grids = {"train.lr": "grid(0.1, 0.2)", "model.hidden": "grid(8, 16)"}
    continued = searched(2, grids).continued_as(searched(0, dict(reversed(grids.items()))))
    assert next_params(continued) == searched(3, grids).trials[2].params


def test_a_terminal_shows_the_leaderboard_as_text(monkeypatch, capsys):
    for name, value in {"TTY_COMPATIBLE": "1", "TERM": "xterm", "COLUMNS": "120"}.items():
        monkeypatch.setenv(name, value)
    search = searched(30, {"model.options.style": "choice('[red]a', '[/b]')"})
    with live_table(search) as show:
        show({29})
    shown = capsys.readouterr().err
    assert all(text in shown for text in ("model.options.style", "[red]a", "[/b]", "1 of 30 trials running"))
    assert shown.count("finished") < 2 * 20


def test_optuna_comes_closer_to_the_best_value_than_random_search_does():
    def distance(searcher):
        settings = {"train.lr": "loguniform(1e-2, 1e4)", "tune.searcher": searcher}
        trials = searched(40, settings, lambda params: -abs(math.log(params["train.lr"]))).trials
        return np.median([-trial.metrics["gap"] for trial in trials[20:]])

    assert distance("optuna") < distance("random") / 2


@pytest.mark.parametrize(
    "text", ["uniform(0, 0.5)", "uniform(0.9991, 0.9999)", "lograndint(1, 9)", "choice(a, b, [1])"]
)
@given(seed=st.integers(0, 2**32))
def test_perturbed_values_move_and_stay_in_the_space(text, seed):
    domain, random = Domain.parse("key", text), np.random.default_rng(seed)
    values = domain.values[:1]
    for _ in range(30):
        values.append(perturbed(domain, values[-1], random))
    assert all(value in domain for value in values)
    assert any(value != values[0] for value in values)
