"""The training loop, the same for every model and task."""

import logging
from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gatepool.config import TrainConfig
from gatepool.data.loader import Loader
from gatepool.engine.checkpoint import MOMENTS, WEIGHTS, Best, Checkpoints, Progress
from gatepool.engine.describe import describe_job, describe_path
from gatepool.engine.monitor import Monitor, Stopwatch
from gatepool.engine.profiling import tracing
from gatepool.engine.run import Run
from gatepool.engine.runtime import on_first_rank
from gatepool.engine.schedule import Schedule
from gatepool.engine.scoring import measure, task_with
from gatepool.engine.stepper import Stepper
from gatepool.engine.update import matches
from gatepool.errors import GatepoolError, some, unknown
from gatepool.parallel import rank, sum_over_ranks, world_size

log = logging.getLogger(__name__)


def check_trainable(run: Run, device: torch.device) -> None:
    """Find what is wrong with the settings before anything is written."""
    task = task_with(None, run.data_schema, run.config, device)
    names = [name for name, _ in task.named_parameters()]
    for settings in run.config.stage_settings():
        settings.rank_batch(world_size())
        if settings.metric not in (None, *task.metrics):
            raise unknown("train.metric", str(settings.metric), task.metrics)
        if settings.graphs and (device.type != "cuda" or settings.zero):
            raise GatepoolError("train.graphs=true needs a GPU and train.zero=0")
        if settings.penalty and not any(matches(name, settings.penalised) for name in names):
            log.warning("train.penalty does nothing, as train.penalised matches no parameter")
        for pattern in settings.trainable:
            if not any(matches(name, [pattern]) for name in names):
                raise GatepoolError(f"train.trainable: {pattern!r} matches none of {some(names)}")


class Trainer:
    def __init__(self, run: Run, training: Loader, validation: Loader, monitor: Monitor, device: torch.device) -> None:
        self.config, self.schema, self.device = run.config, run.data_schema, device
        self.training, self.validation = training, validation
        self.checkpoints, self.monitor = Checkpoints(Path(run.config.out)), monitor

    def run(self, progress: Progress) -> Progress:
        """Finish each stage in turn. A stage starts from the best weights of the one before."""
        weights_step = progress.step
        for stage, settings in list(enumerate(self.config.stage_settings()))[progress.stage :]:
            if stage > progress.stage:
                weights_step = progress.best.step if progress.best else progress.step
                progress = Progress(step=progress.step, stage=stage)
            schedule = Schedule(settings, len(self.training.split))
            if schedule.steps_left(progress):
                stepper = self._stepper(settings, progress, weights_step)
                with closing(stepper):
                    self._train_stage(stepper, schedule, progress)
        return progress

    def _train_stage(self, stepper: Stepper, schedule: Schedule, progress: Progress) -> None:
        settings, size = schedule.settings, stepper.size
        first = progress.positions["data"] + rank() * size
        batches = self.training.shuffled(self._seed(progress.stage), first, size, size * world_size())
        title = f"stage {progress.stage + 1}" if self.config.stages else "train"
        self.monitor.begin_stage(title, progress.stage_step, schedule.planned_steps(progress))

        stopwatch, losses = Stopwatch(), []
        with closing(batches), tracing(Path(self.config.out), settings.profile) as mark_step:
            while schedule.steps_left(progress):
                with stopwatch.waiting():
                    micro_batches = [next(batches) for _ in range(settings.accumulate)]
                # Seeded anew at each step, so a resumed run draws the same dropout with no state to save.
                torch.manual_seed(self._seed(progress.stage, progress.step, rank()))
                rate = schedule.learning_rate(progress)
                losses.append(stepper.step(micro_batches, rate))
                progress.step += 1
                progress.stage_step += 1
                progress.positions["data"] += settings.batch
                self.monitor.advance()
                mark_step()

                validate = schedule.validation_due(progress)
                save = validate or progress.step % settings.checkpoint_every == 0
                if save or progress.step % settings.log_every == 0:
                    self._report(stepper, settings, progress, losses, rate, stopwatch)
                    losses = []
                if save:
                    self._checkpoint(stepper, settings, progress, validate)
                    stopwatch.restart()
        if schedule.stopped_early(progress):
            log.info("stopping early: no rise in %d validations", progress.stale)

    def _stepper(self, settings: TrainConfig, progress: Progress, weights_step: int) -> Stepper:
        torch.manual_seed(self.config.seed)
        weights = self.checkpoints.load(weights_step, WEIGHTS) if weights_step else None
        task = task_with(weights, self.schema, self.config, self.device)
        count = sum(weight.numel() for weight in task.parameters())
        stepper = Stepper(task, settings, self.device)
        if progress.stage_step:
            stepper.update.load_moments(self.checkpoints.load(progress.step, MOMENTS))
        stepper.prepare(self.training)
        log.info(describe_path(stepper, settings, self.training, self.device))
        log.info(describe_job(count, self.schema, self.training, self.validation))
        return stepper

    def _report(
        self,
        stepper: Stepper,
        settings: TrainConfig,
        progress: Progress,
        losses: list[dict[str, Tensor]],
        rate: float,
        stopwatch: Stopwatch,
    ) -> None:
        """The one place where the loop waits for the device."""
        table = torch.stack([torch.stack(list(step.values())) for step in losses])
        means = dict(zip(losses[0], (sum_over_ranks(table) / world_size()).nanmean(0).tolist(), strict=True))
        skipped, in_a_row = stepper.update.skipped.tolist()
        if skipped:
            log.warning("step %d: skipped %d of the last %d updates as not finite", progress.step, skipped, len(losses))
            stepper.update.skipped[0] = 0
        if in_a_row >= settings.max_skipped:
            raise GatepoolError(
                f"step {progress.step}: {in_a_row} updates in a row were not finite: "
                "look for NaN in the features, or lower train.lr"
            )
        epoch = progress.positions["data"] / len(self.training.split)
        values = {"loss": sum(means.values()), **means, "lr": rate, "epoch": epoch, "skipped": skipped}
        self.monitor.training(progress.step, values | stopwatch.lap(len(losses) * settings.batch))

    def _checkpoint(self, stepper: Stepper, settings: TrainConfig, progress: Progress, validate: bool) -> None:
        weights = stepper.weights()
        if validate:
            task = stepper.plain_task(weights)
            metric = settings.metric or task.metrics[0]
            metrics = measure(task, self.validation, self.config.eval_batch)
            best = progress.best.metrics[metric] if progress.best else -np.inf
            progress.stale = 0 if metrics[metric] > best else progress.stale + 1
            # Of equal scores the later is kept: a small split saturates while the model still improves.
            if metrics[metric] >= best:
                progress.best = Best(step=progress.step, metric=metric, metrics=metrics)
            self.monitor.validation(progress.step, metrics, metrics[metric] >= best)
        moments = stepper.update.moments()
        on_first_rank(lambda: self.checkpoints.save(progress, weights, moments))

    def _seed(self, *parts: int) -> int:
        return int(np.random.SeedSequence([self.config.seed, len(parts), *parts]).generate_state(1, np.uint64)[0])
