"""Ray Tune's searcher, scheduler and stopper, each answering from the ledger."""

import logging
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ray.tune import Stopper
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher

from gatepool.config.space import planned_trials
from gatepool.engine.run import CHECKPOINTS
from gatepool.storage import remove
from gatepool_launch.rays.cluster import surroundings
from gatepool_launch.tuning.ledger import Search, Trial
from gatepool_launch.tuning.population import exchange
from gatepool_launch.tuning.resources import Allotment
from gatepool_launch.tuning.sampling import next_params
from gatepool_launch.tuning.worker import Report

log = logging.getLogger("gatepool.tune")

_MOST_RUNGS = 10**6


class Conductor:
    """Under ASHA a Tune trial is a whole trial. Under PBT it is one member's way to the next rung."""

    def __init__(self, search: Search, allotment: Allotment, show: Callable[[set[int]], None]) -> None:
        self.search, self._allotment, self._show = search, allotment, show
        self._tune, self._planned = search.config.tune, planned_trials(search.config)
        self._running: dict[str, int] = {}
        self._started, self._warned = time.monotonic() - search.seconds, set[str]()
        self.signal = 0
        self._asha: Any = ASHAScheduler("rung", "best", "max", _MOST_RUNGS, self._tune.grace, self._tune.reduction)
        for trial in search.trials:
            for rung in range(1, len(trial.scores) + 1):
                self._survives(trial, rung)

    def has_work(self) -> bool:
        return not self.must_stop() and self.search.has_work()

    def must_stop(self) -> bool:
        self.search.seconds = time.monotonic() - self._started
        return bool(self.signal) or self.search.is_out_of_time()

    def next_task(self, tune_id: str) -> dict[str, Any] | None:
        if len(self._running) >= self._allotment.at_once or (trial := self._next_trial()) is None:
            return None
        self._running[tune_id] = trial.number
        self._show(set(self._running.values()))
        folder, path = surroundings()
        needs = self._allotment.each_rank
        return {
            "settings": self.search.trial_config(trial).model_dump_json(),
            "rung": len(trial.scores),
            "one_rung": self._tune.scheduler == "pbt",
            "cpus": needs["CPU"],
            "gpus": needs.get("GPU", 0),
            "folder": folder,
            "path": path,
        }

    def record(self, tune_id: str, report: Report, seconds: float) -> bool:
        """Returns whether the Tune trial goes on."""
        if self.must_stop() and report.error:  # What stopped the search may have ended its processes.
            return False
        trial = self.search.trials[self._running[tune_id]]
        trial.seconds += seconds
        if report.error:
            trial.status, trial.error = "failed", report.error
        else:
            trial.scores, trial.metrics = report.scores, report.metrics
            survives = self._survives(trial, len(trial.scores))
            trial.status = "finished" if report.finished else "unfinished" if survives else "stopped"
        self.search.store()
        goes_on = trial.status == "unfinished" and self._tune.scheduler != "pbt"
        if not goes_on:
            del self._running[tune_id]
        self._tell(trial, report.warnings)
        if trial.status != "unfinished":
            prune(self.search)
        return goes_on

    def _next_trial(self) -> Trial | None:
        search, is_population = self.search, self._tune.scheduler == "pbt"
        idle = [t for t in search.trials if t.status == "unfinished" and t.number not in self._running.values()]
        if ready := [trial for trial in idle if not is_population or len(trial.scores) <= search.exchanged]:
            return ready[0]
        if len(search.trials) < self._planned:
            search.trials.append(Trial(number=len(search.trials), params=next_params(search)))
            search.store()
            return search.trials[-1]
        if not idle or self._running:
            return None
        exchange(search)
        return self._next_trial()

    def _survives(self, trial: Trial, rung: int) -> bool:
        if self._tune.scheduler != "asha":
            return True
        known = SimpleNamespace(trial_id=trial.number)  # Tune's own ids differ from one sitting to the next.
        self._asha.on_trial_add(None, known)
        decision = self._asha.on_trial_result(None, known, {"rung": rung, "best": max(trial.scores[:rung])})
        return bool(decision == ASHAScheduler.CONTINUE)

    def _tell(self, trial: Trial, warnings: list[str]) -> None:
        for warning in dict.fromkeys(warnings).keys() - self._warned:
            log.warning("trial %d: %s", trial.number, warning)
        self._warned.update(warnings)
        if trial.error:
            log.warning("trial %d failed: %s", trial.number, trial.error)
        elif trial.status != "unfinished":
            state = f"{trial.status} at rung {len(trial.scores)}"
            log.info("trial %d %s: %s %.4f", trial.number, state, self.search.metric, max(trial.scores))
        self._show(set(self._running.values()))


def prune(search: Search) -> None:
    """Of the trials that have ended, only the best few keep their checkpoints."""
    ended = [trial for trial in search.ranked() if trial.status != "unfinished"]
    for place, trial in enumerate(ended):
        if not trial.pruned and (place >= search.config.tune.keep or trial.status == "failed"):
            remove(search.out / trial.folder / CHECKPOINTS)
            trial.pruned = True


class LedgerSearcher(Searcher):
    def __init__(self, conductor: Conductor) -> None:
        super().__init__()
        self._conductor = conductor

    def suggest(self, trial_id: str) -> Any:
        return self._conductor.next_task(trial_id) if self._conductor.has_work() else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if error:
            self._conductor.record(
                trial_id, Report(error="Ray lost the process that held its ranks, again and again"), 0
            )


class LedgerScheduler(FIFOScheduler):
    def __init__(self, conductor: Conductor) -> None:
        super().__init__()
        self._conductor = conductor

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        goes_on = self._conductor.record(trial.trial_id, Report(*result["report"]), result["time_this_iter_s"])
        return self.CONTINUE if goes_on else self.STOP


class LedgerStopper(Stopper):
    def __init__(self, conductor: Conductor) -> None:
        self._conductor = conductor

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        return self._conductor.must_stop()

    def __getstate__(self) -> None:
        """Tune pickles its stopper into snapshots, which are never read."""
