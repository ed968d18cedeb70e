"""What Ray Tune runs: it holds a trial's ranks, and takes them a rung further at each step.

Ray Train is not used, because under ASHA a stopped trial leaves its placement group behind.
"""

import time
from typing import Any

import ray
from ray import tune
from ray.util import get_current_placement_group

from gatepool.config import Config
from gatepool_launch.rays.cluster import enter
from gatepool_launch.rays.ranks import RankGroup
from gatepool_launch.tuning.worker import Report, TrialRank

_IDLE_SECONDS = 0.2
_TRIES = 2
"""A rank may die with its node. One that dies twice on the way to one rung is the trial's own doing."""


class TrialRanks(tune.Trainable):
    _ranks: RankGroup | None = None
    _begun: dict[str, Any] | None = None
    """The task whose run the ranks have open."""

    def setup(self, config: dict[str, Any]) -> None:
        self._task, self._rung = config, config["rung"]
        enter(config["folder"], config["path"])

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        if self._task["one_rung"] and self._rung > self._task["rung"]:
            time.sleep(_IDLE_SECONDS)  # Until the population goes on. If this ended, Tune would drop its warm ranks.
            return {"report": None}
        self._rung += 1
        for _ in range(_TRIES):
            try:
                if (report := self._reach()).blame != "peer":
                    break
            except ray.exceptions.OutOfMemoryError:
                report = Report(error="its node ran out of memory")
            except ray.exceptions.RayActorError:
                report = Report(error="its process died twice: it crashed, stalled or was killed for memory")
            self.cleanup()
        if report.error:
            self.cleanup()  # The other ranks may be waiting in a collective.
        elif report.finished or self._task["one_rung"]:
            self._end()
        return {"report": tuple(report)}

    def cleanup(self) -> None:
        if self._ranks:
            self._ranks.close()
        self._ranks, self._begun = None, None

    def _reach(self) -> Report:
        if self._begun is not self._task:
            self._end()
        if self._ranks is None:
            group = get_current_placement_group()
            assert group is not None
            self._ranks = RankGroup(TrialRank, group, range(group.bundle_count), self._needs)
        actors = self._ranks.actors
        if self._begun is None:
            config, share = Config.model_validate_json(self._task["settings"]), self._task["gpus"]
            for actor, environment in zip(actors, self._ranks.environments(), strict=True):
                actor.begin.remote(config, environment, share)
            self._begun = self._task
        waiting = reaching = [actor.reach.remote(self._rung) for actor in actors]
        while waiting:
            (arrived,), waiting = ray.wait(waiting)
            if (report := ray.get(arrived)).error:
                return Report(*report)
        return Report(*ray.get(reaching[0]))

    def _end(self) -> None:
        if self._ranks and self._begun:
            try:
                ray.get([actor.end.remote() for actor in self._ranks.actors])
            except ray.exceptions.RayError:  # The next trial gets new ones.
                self.cleanup()
        self._begun = None

    @property
    def _needs(self) -> dict[str, float]:
        return {"CPU": self._task["cpus"], "GPU": self._task["gpus"]}
