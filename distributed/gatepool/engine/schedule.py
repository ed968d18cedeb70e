import math
from dataclasses import dataclass

from gatepool.config import Config, TrainConfig
from gatepool.engine.progress import Progress


@dataclass(frozen=True)
class Schedule:
    """What is due when, in one stage, as a function of its progress alone."""

    settings: TrainConfig
    samples: int
    """In one epoch."""

    def stopped_early(self, progress: Progress) -> bool:
        return self.settings.patience is not None and progress.stale >= self.settings.patience

    def steps_left(self, progress: Progress) -> int:
        return 0 if self.stopped_early(progress) else self.planned_steps(progress) - progress.stage_step

    def planned_steps(self, progress: Progress) -> int:
        settings = self.settings
        left = math.ceil((settings.epochs * self.samples - progress.positions["data"]) / settings.batch)
        return max(progress.stage_step, settings.steps or progress.stage_step + left)

    def learning_rate(self, progress: Progress) -> float:
        settings, step, steps = self.settings, progress.stage_step, self.planned_steps(progress)
        rate = settings.lr * min(1, (step + 1) / max(1, settings.warmup * steps))
        if settings.schedule == "cosine":
            return rate * (1 + math.cos(math.pi * step / steps)) / 2
        if settings.schedule == "staircase":
            return rate * settings.decay ** (progress.positions["data"] // settings.decay_samples)
        return rate

    def validation_due(self, progress: Progress) -> bool:
        if not self.steps_left(progress):
            return True
        if self.settings.validate_every:
            return progress.stage_step % self.settings.validate_every == 0
        return progress.positions["data"] % (self.settings.validate_samples or self.samples) < self.settings.batch


def is_finished(config: Config, samples: int, progress: Progress) -> bool:
    stages = config.stage_settings()
    is_last = progress.stage == len(stages) - 1
    return is_last and not Schedule(stages[-1], samples).steps_left(progress) and not progress.owes_validation
