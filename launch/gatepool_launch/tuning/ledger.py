"""`search.json`, which is all that a search needs to continue beside its trials' own runs.

Ray Tune's own snapshots are pickles that only its version reads, and they lack what the scheduler has seen.
"""

from typing import Any, Literal

from pydantic import BaseModel

from gatepool import GatepoolError
from gatepool.config import Config
from gatepool.config.nested import differences
from gatepool.config.space import Params, planned_trials, with_params
from gatepool.engine.run import OnData
from gatepool.errors import some
from gatepool.storage import Location, locate, stamp

SEARCH_FILE = "search.json"
# A resumed search may change its budget and its resources.
_FREE = ("data", "source", "out", "stall_seconds", "wandb", "max_corrupt", "input.cache_gb")
_FREE_TUNE = ("trials", "hours", "keep", "gpus", "ranks", "cpus", "concurrent")


class Exchange(BaseModel):
    """At this rung a trial dropped these params and its run, for a copy of the source's."""

    rung: int
    source: int
    params: Params


class Trial(BaseModel):
    number: int
    params: Params
    status: Literal["unfinished", "finished", "stopped", "failed"] = "unfinished"
    stage: int = 0
    scores: list[float] = []
    """The validation metric at each rung."""
    bests: list[float] = []
    """The search's metric, of the best checkpoint at each rung."""
    metrics: dict[str, int | float] = {}
    """Of its best checkpoint."""
    seconds: float = 0
    error: str | None = None
    exchanges: list[Exchange] = []
    pruned: bool = False
    """Whether its checkpoints have been removed."""

    @property
    def folder(self) -> str:
        return f"trials/{self.number:04d}" + (f"-rung-{self.exchanges[-1].rung}" if self.exchanges else "")


class Search(OnData):
    rung_samples: int
    metric: str
    seconds: float = 0
    trials: list[Trial] = []
    exchanged: int = 0
    """The last rung at which the population has been compared."""

    @classmethod
    def open(cls, folder: Location) -> "Search":
        if not stamp(folder / SEARCH_FILE):
            raise GatepoolError(f"{folder} is not a search: it has no {SEARCH_FILE}")
        return cls.read(folder / SEARCH_FILE)

    @property
    def out(self) -> Location:
        return locate(self.config.out)

    def store(self) -> None:
        self.write(self.out / SEARCH_FILE)

    def continued_as(self, new: "Search") -> "Search":
        self.check_same_samples(new)
        free = {*_FREE, *(f"tune.{name}" for name in _FREE_TUNE)}
        changed = differences(self.config.model_dump(), new.config.model_dump())
        if fixed := [text for key, text in changed.items() if key not in free]:
            raise GatepoolError(f"{new.out} cannot continue with {some(fixed)}: choose a new out=")
        new.config.tune.space = self.config.tune.space  # Grids follow the order of its keys.
        return self.model_copy(update={"config": new.config})

    def has_work(self) -> bool:
        unfinished = any(trial.status == "unfinished" for trial in self.trials)
        return (unfinished or len(self.trials) < planned_trials(self.config)) and not self.is_out_of_time()

    def is_out_of_time(self) -> bool:
        return self.config.tune.hours is not None and self.seconds > 3600 * self.config.tune.hours

    def trial_config(self, trial: Trial) -> Config:
        places = ["train", *(f"stages.{number}" for number in range(len(self.config.stages)))]
        distance = {"validate_every": None, "validate_samples": self.rung_samples}
        rungs = {f"{place}.{key}": value for place in places for key, value in distance.items()}
        return with_params(self.config, trial.params | rungs | {"out": str(self.out / trial.folder)})

    def score(self, trial: Trial) -> float | None:
        return None if trial.status == "failed" else trial.metrics.get(self.metric)

    def ranked(self) -> list[Trial]:
        """Best first, by validation alone. Of equal scores, the one that trained longer leads.

        A later stage leads too, since an earlier one may have been scored on other data.
        """

        def merit(trial: Trial) -> tuple[bool, int, float, int]:
            score = self.score(trial)
            return score is not None, trial.stage, score or 0, len(trial.scores)

        return sorted(self.trials, key=merit, reverse=True)

    def summary(self, trial: Trial) -> dict[str, Any]:
        return {
            "number": trial.number,
            "status": trial.status,
            "score": self.score(trial),
            "rungs": len(trial.scores),
            "samples": len(trial.scores) * self.rung_samples,
            "seconds": round(trial.seconds, 1),
            "params": trial.params,
            "metrics": trial.metrics,
            "exchanges": [exchange.model_dump() for exchange in trial.exchanges],
            "run": str(self.out / trial.folder),
            "error": trial.error,
        }
