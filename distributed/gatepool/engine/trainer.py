"""The training loop, the same for every model and task."""

import logging
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch

from gatepool.config import Config, TrainConfig
from gatepool.data.loader import Loader
from gatepool.data.streams import MAIN, Streams
from gatepool.engine.checkpoint import Checkpoints
from gatepool.engine.describe import describe_job, describe_path
from gatepool.engine.finetuning import inherited_weights
from gatepool.engine.monitor import Monitor
from gatepool.engine.parts import stages_by_tensor
from gatepool.engine.planning import StageData
from gatepool.engine.profiling import tracing
from gatepool.engine.progress import Best, Progress
from gatepool.engine.saver import Saver
from gatepool.engine.schedule import Schedule, is_finished
from gatepool.engine.scoring import measure, task_with
from gatepool.engine.stepper import Stepper
from gatepool.engine.stopping import StopPoll
from gatepool.engine.tally import Tally
from gatepool.engine.tensors import Tensors
from gatepool.errors import Stopped
from gatepool.models.pretrained.encoders import starting_weights
from gatepool.parallel import beat, on_first_rank, rank, tensors_from_first_rank
from gatepool.schema import Schema
from gatepool.storage import locate
from gatepool.tasks import Task

log = logging.getLogger(__name__)

Rounds = Generator[Progress, None, None]


@dataclass
class Resumed:
    """A checkpoint. Only rank 0 has its tensors, and gives them up once they are loaded."""

    progress: Progress = field(default_factory=Progress)
    weights: Tensors = field(default_factory=dict)
    moments: Tensors = field(default_factory=dict)


@dataclass
class Trainer:
    config: Config
    schema: Schema
    stages: list[StageData]
    checkpoints: Checkpoints
    saver: Saver
    monitor: Monitor
    device: torch.device
    resumed: Resumed

    def __post_init__(self) -> None:
        self.progress = self.resumed.progress

    @property
    def is_finished(self) -> bool:
        return is_finished(self.config, self.schema.samples, self.progress)

    def rounds(self) -> Rounds:
        """Finish each stage in turn, pausing after each validation."""
        for stage, settings in list(enumerate(stages_by_tensor(self.schema, self.config)))[self.progress.stage :]:
            if stage > self.progress.stage:
                self.progress = self.progress.next_stage()
            schedule = Schedule(settings, len(self.stages[stage].streams[MAIN]))
            if schedule.steps_left(self.progress) or self.progress.owes_validation:
                self._open(self.stages[stage])
                with closing(self._stepper(settings)) as stepper:
                    yield from self._train_stage(stepper, schedule)
                on_first_rank(self.saver.wait)

    def _open(self, data: StageData) -> None:
        loader = partial(Loader, schema=self.schema, config=self.config.input, device=self.device)
        self.streams = {name: loader(split) for name, split in data.streams.items()}
        self.training, self.validation = self.streams[MAIN], loader(data.validation)

    def _train_stage(self, stepper: Stepper, schedule: Schedule) -> Rounds:
        settings, progress = schedule.settings, self.progress
        title = f"stage {progress.stage + 1}" if self.config.stages else "train"
        self.monitor.begin_stage(title, progress.stage_step, schedule.planned_steps(progress))
        if progress.owes_validation:
            self._checkpoint(stepper, settings)
            yield progress

        tally = Tally(settings, stepper.update, len(self.training.split), self.config.max_corrupt)
        streams = Streams(self.streams, settings)
        batches = streams.batches(self._seed(progress.stage), progress.positions, tally.faults)
        stop_poll = StopPoll(self.device)
        with closing(batches), tracing(locate(self.config.out), settings.profile) as mark_step:
            while schedule.steps_left(progress):
                beat("waiting for data")
                with tally.stopwatch.waiting():
                    micro_batches = [next(batches) for _ in range(settings.accumulate)]
                beat("in a training step")
                # Seeded anew at each step, so a resumed run draws the same dropout with no state to save.
                torch.manual_seed(self._seed(progress.stage, progress.step, rank()))
                rate = schedule.learning_rate(progress)
                tally.losses.append(
                    stepper.step(micro_batches, rate, progress.positions[MAIN] / len(self.training.split))
                )
                progress.step += 1
                progress.stage_step += 1
                streams.advance(progress.positions)
                self.monitor.advance()
                self.saver.check()
                mark_step()

                stop = stop_poll.after_step()
                validate = progress.owes_validation = schedule.validation_due(progress)
                save = stop or validate or progress.step % settings.checkpoint_every == 0
                if save or progress.step % settings.log_every == 0:
                    self.monitor.training(progress.step, tally.settle(progress) | {"lr": rate})
                if save:
                    self._checkpoint(stepper, settings, stop)
                    if validate:
                        yield progress
                    tally.stopwatch.restart()
        if schedule.stopped_early(progress):
            log.info("stopping early: no rise in %d validations", progress.stale)

    def _stepper(self, settings: TrainConfig) -> Stepper:
        """A stage starts from the best weights of the one before."""
        resumed, self.resumed = self.resumed, Resumed()
        beat("loading the model")
        weights = None
        if self.progress.step:
            load = (lambda: resumed.weights) if self.progress.stage_step else (lambda: self.checkpoints.best()[0])
            weights = tensors_from_first_rank(load, self.device)
        torch.manual_seed(self.config.seed)
        task = task_with(weights, self.schema, self.config, self.device, self.progress.stage)
        if weights is None:
            task.load_state_dict(
                tensors_from_first_rank(partial(self._starting_weights, task), self.device), strict=False
            )
        task.prepare(self.training.split)
        count = sum(weight.numel() for weight in task.parameters())
        del weights
        stepper = Stepper(task, settings, self.device)
        if self.progress.stage_step:
            stepper.update.load_moments(tensors_from_first_rank(lambda: resumed.moments, self.device))
        stepper.prepare(Streams(self.streams, settings))
        self.saver.reserve(stepper.weights().items(), stepper.update.moments())
        log.info(describe_path(stepper, settings, self.training, self.device))
        log.info(describe_job(count, self.schema, self.training, self.validation))
        return stepper

    def _starting_weights(self, task: Task) -> Tensors:
        inherited = inherited_weights(task, self.config) if self.config.init else {}
        is_whole = all(name in inherited for name in task.state_dict() if ".pretrained." in name)
        return inherited if is_whole else starting_weights(task) | inherited

    def _checkpoint(self, stepper: Stepper, settings: TrainConfig, stop: int = 0) -> None:
        """Validate if that is due, and save. A signal puts the validation off until the run is resumed."""
        weights = stepper.weights()
        if self.progress.owes_validation and not stop:
            try:
                self._validate(stepper, settings, weights)
            except Stopped as stopped:
                stop = stopped.signal
        self.saver.save(self.progress, weights.items(), stepper.update.moments())
        if stop:
            on_first_rank(self.saver.wait)
            log.info("saved step %d: the same command continues from there", self.progress.step)
            raise Stopped(stop)

    def _validate(self, stepper: Stepper, settings: TrainConfig, weights: Tensors) -> None:
        task, progress = stepper.plain_task(weights), self.progress
        metric = settings.metric or task.metrics[0]
        metrics, scores = measure(task, self.validation, self.config, thoroughly=metric in task.costly_metrics)
        best = progress.best.metrics[metric] if progress.best else -np.inf
        progress.scores.append(metrics[metric])
        progress.stale = 0 if metrics[metric] > best else progress.stale + 1
        progress.owes_validation = False
        # Of equal scores the later is kept: a small split saturates while the model still improves.
        if metrics[metric] >= best:
            progress.best = Best(
                step=progress.step, metric=metric, metrics=metrics, thresholds=task.fit_thresholds(scores.scored)
            )
        self.monitor.validation(progress.step, metrics, metrics[metric] >= best)

    def _seed(self, *parts: int) -> int:
        return int(np.random.SeedSequence([self.config.seed, len(parts), *parts]).generate_state(1, np.uint64)[0])
