"""Checks a search, opens or resumes its folder, and runs it."""

import logging
import math
import os
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from gatepool import GatepoolError
from gatepool.config import Config
from gatepool.config.space import extreme_configs, load_search
from gatepool.data.streams import MAIN
from gatepool.engine.planning import plan_run
from gatepool.engine.preflight import check_run
from gatepool.engine.scoring import task_with
from gatepool.locks import LOCK, locked
from gatepool.storage import locate, names_in, stamp
from gatepool_launch.rays.cluster import ray_cluster
from gatepool_launch.tuning import allocation
from gatepool_launch.tuning.ledger import SEARCH_FILE, Search
from gatepool_launch.tuning.results import write_results

log = logging.getLogger("gatepool.tune")


def tune(
    recipe: str | Path, settings: Mapping[str, Any] | None = None, *, address: str | None = None, **more: Any
) -> dict[str, Any]:
    """Search, or continue the search in `out`. Returns the best trial, and every trial from the best down.

    tune("gated-netvlad", {"tune.trials": 32}, data="grid", out="search")
    """
    return run_search(load_search(recipe, {**(settings or {}), **more}), address)


def run_search(config: Config, address: str | None) -> dict[str, Any]:
    if allocation.in_allocation() and os.environ["RANK"] != "0":
        allocation.serve_as_node()
    search = plan_search(config)
    with ExitStack() as held:
        if search.has_work() or allocation.in_allocation():
            address = address or os.environ.get("RAY_ADDRESS")
            with allocation.as_head() if allocation.in_allocation() else ray_cluster(address):
                search = _run(search, held)
        return write_results(search)


def plan_search(config: Config) -> Search:
    """The search as it stands in `out`, if all is well with it. Nothing is written."""
    run, plans = plan_run(config.model_copy(update={"out": str(locate(config.out).absolute())}))
    config, meta = run.config, torch.device("meta")
    extremes = extreme_configs(config)
    for each in extremes:
        is_alike = (each.modalities, each.model.encoders, each.model.name) == (
            config.modalities,
            config.model.encoders,
            config.model.name,
        )
        own = (run.model_copy(update={"config": each}), plans) if is_alike else plan_run(each)
        check_run(*own, config.tune.trial_ranks, meta)

    stages = config.stage_settings()
    samples = sum(
        stage.steps * stage.batch if stage.steps else stage.epochs * len(plan.streams[MAIN])
        for stage, plan in zip(stages, plans, strict=True)
    )
    largest = max(stage.batch for each in extremes for stage in each.stage_settings())
    search = Search(
        config=config,
        data_fingerprint=run.data_fingerprint,
        source_fingerprint=run.source_fingerprint,
        rung_samples=max(largest, config.train.validate_samples or math.ceil(samples / config.tune.rungs)),
        metric=stages[-1].metric or task_with(None, run.data_schema, config, meta).metrics[0],
    )
    if not stamp(search.out / SEARCH_FILE) and set(names_in(search.out)) - {LOCK}:
        raise GatepoolError(f"{search.out} is neither empty nor a search: choose a new out=")
    return _resumed(search)


def _resumed(search: Search) -> Search:
    return Search.open(search.out).continued_as(search) if stamp(search.out / SEARCH_FILE) else search


def _run(search: Search, held: ExitStack) -> Search:
    from gatepool_launch.rays.ranks import describe
    from gatepool_launch.tuning.experiment import run_trials
    from gatepool_launch.tuning.resources import allot

    allotment = allot(search.config.tune)
    held.enter_context(locked(search.out))
    search = _resumed(search)  # Again, now that nobody else can write it.
    search.store()
    ended = sum(trial.status != "unfinished" for trial in search.trials)
    log.info(
        "%s; trials of %d x (%s), %d at a time, scored every %s samples",
        f"continuing after {ended} trials" if search.trials else f"searching {', '.join(search.config.tune.space)}",
        *(allotment.ranks, describe(allotment.each_rank), allotment.at_once, f"{search.rung_samples:,}"),
    )
    if search.has_work():
        run_trials(search, allotment)
    return search
