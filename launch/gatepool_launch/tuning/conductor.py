"""Ray Tune's searcher, scheduler and stopper, each answering from the ledger."""

import logging
import time
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ray.tune import Stopper
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search import Searcher

from gatepool import GatepoolError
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
_MOST_FAILURES = 12
"""In a row, with no rung reached between them."""


class Conductor:
    """Under ASHA a Tune trial is a whole trial. Under PBT it is one member's way to the next rung."""

    def __init__(self, search: Search, allotment: Allotment, show: Callable[[set[int]], None]) -> None:
        self.search, self._allotment, self._show = search, allotment, show
        self._tune, self._planned = search.config.tune, planned_trials(search.config)
        self._running: dict[str, int] = {}
        self._started, self._warned = time.monotonic() - search.seconds, set[str]()
        self._is_population = self._tune.scheduler == "pbt"
        self._waiting: set[str] = set()
        self._failures = 0
        self.signal = 0
        self.fault: str | None = None
        self._asha: Any = ASHAScheduler("rung", "best", "max", _MOST_RUNGS, self._tune.grace, self._tune.reduction)
        for trial in search.trials:
            for rung in range(1, len(trial.bests) + 1):
                self._survives(trial, rung)

    def has_work(self) -> bool:
        return not self.must_stop() and self.search.has_work()

    def must_stop(self) -> bool:
        self.search.seconds = time.monotonic() - self._started
        return bool(self.signal or self.fault) or self.search.is_out_of_time()

    def next_task(self, tune_id: str) -> dict[str, Any] | None:
        if len(self._running) + len(self._waiting) >= self._allotment.at_once or not self._can_start():
            return None
        if not self._ready():
            self.search.trials.append(Trial(number=len(self.search.trials), params=next_params(self.search)))
            self.search.store()
        trial = self._ready()[0]
        self._running[tune_id] = trial.number
        self._show(set(self._running.values()))
        folder, path = surroundings()
        needs = self._allotment.each_rank
        return {
            "settings": self.search.trial_config(trial).model_dump_json(),
            "rung": len(trial.scores),
            "one_rung": self._is_population,
            "cpus": needs["CPU"],
            "gpus": needs.get("GPU", 0),
            "folder": folder,
            "path": path,
        }

    def goes_on(self, tune_id: str, report: Report | None, seconds: float) -> bool:
        """Take a Tune trial's report, or None if it only waits for the rest of the population."""
        if tune_id in self._running and report:
            trial = self.search.trials[self._running[tune_id]]
            if self._record(trial, report, seconds) and not self._is_population:
                return True
            del self._running[tune_id]
        self._show(set(self._running.values()))
        waits = self._is_population and self.has_work() and not self._can_start() and not (report and report.error)
        (self._waiting.add if waits else self._waiting.discard)(tune_id)
        return waits

    def _record(self, trial: Trial, report: Report, seconds: float) -> bool:
        """Returns whether the trial has more to do."""
        if report.blame == "storage":
            self.fault = report.error
        if report.error and self.must_stop():  # What stops the search is not held against the trial.
            return False
        trial.seconds += seconds
        if report.error:
            trial.status, trial.error = "failed", report.error
        else:
            trial.scores, trial.metrics, trial.stage = report.scores, report.metrics, report.stage
            trial.bests.append(report.metrics.get(self.search.metric, report.scores[-1]))
            survives = self._survives(trial, len(trial.bests))
            trial.status = "finished" if report.finished else "unfinished" if survives else "stopped"
        self.search.store()
        self._tell(trial, report.warnings)
        if trial.status != "unfinished":
            prune(self.search)
        self._failures = self._failures + 1 if report.error else 0
        if self._failures >= max(_MOST_FAILURES, 2 * self._allotment.at_once):
            self.fault = f"{self._failures} trials in a row have failed; the last: {report.error}"
        return trial.status == "unfinished"

    def _ready(self) -> list[Trial]:
        running = set(self._running.values())
        idle = [trial for trial in self.search.trials if trial.status == "unfinished" and trial.number not in running]
        return [trial for trial in idle if not self._is_population or len(trial.scores) <= self.search.exchanged]

    def _can_start(self) -> bool:
        """Once the whole population has reached a rung, this makes the exchange."""
        if self._ready() or len(self.search.trials) < self._planned:
            return True
        if self._is_population and not self._running:
            try:
                exchange(self.search)
            except (GatepoolError, OSError) as error:
                self.fault = str(error)
        return bool(self._ready())

    def _survives(self, trial: Trial, rung: int) -> bool:
        if self._tune.scheduler != "asha":
            return True
        known = SimpleNamespace(trial_id=trial.number)  # Tune's own ids differ from one sitting to the next.
        self._asha.on_trial_add(None, known)
        decision = self._asha.on_trial_result(None, known, {"rung": rung, "best": trial.bests[rung - 1]})
        return bool(decision == ASHAScheduler.CONTINUE)

    def _tell(self, trial: Trial, warnings: list[str]) -> None:
        for warning in dict.fromkeys(warnings).keys() - self._warned:
            log.warning("trial %d: %s", trial.number, warning)
        self._warned.update(warnings)
        if trial.error:
            log.warning("trial %d failed: %s", trial.number, trial.error)
        elif trial.status != "unfinished":
            state = f"{trial.status} at rung {len(trial.scores)}"
            log.info("trial %d %s: %s %.4f", trial.number, state, self.search.metric, trial.bests[-1])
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
            self._conductor.goes_on(
                trial_id, Report(error="Ray lost the process that held its ranks, again and again"), 0
            )


class LedgerScheduler(FIFOScheduler):
    def __init__(self, conductor: Conductor) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._conductor = conductor

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        report = result["report"] and Report(*result["report"])
        goes_on = self._conductor.goes_on(trial.trial_id, report, result["time_this_iter_s"])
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
