"""All that can be found wrong with a job before anything is written or queued."""

import logging
from contextlib import suppress

import torch

from gatepool.config import Config, StageConfig
from gatepool.data.dataset import Split
from gatepool.data.loader import Loader
from gatepool.engine.checkpoint import Checkpoints
from gatepool.engine.graphs import is_capturable
from gatepool.engine.parts import is_trained, matches, stages_by_tensor
from gatepool.engine.planning import StageData, plan_run
from gatepool.engine.run import Run, refuse_foreign_files
from gatepool.engine.scoring import task_with
from gatepool.errors import DamagedError, GatepoolError, some, unknown
from gatepool.storage import locate
from gatepool.tasks import Task, task_class

log = logging.getLogger(__name__)


def check_run(run: Run, stages: list[StageData], ranks: int, device: torch.device) -> None:
    config, schema = run.config, run.data_schema
    refuse_foreign_files(locate(config.out))
    model = task_with(None, schema, config, device).model
    for settings, (streams, validation) in zip(stages_by_tensor(schema, config), stages, strict=True):
        settings.rank_batch(ranks)
        for split in streams.values():
            Loader.check(split, schema)
        if settings.graphs and (device.type == "cpu" or settings.zero):
            raise GatepoolError("train.graphs=true needs a GPU and train.zero=0")
        task = task_class(config, settings, bool(schema.targets))(model, schema, config)
        task.check(schema, streams)
        _check_task(task, settings, validation)


def _check_task(task: Task, settings: StageConfig, validation: Split) -> None:
    names = [name for name, weight in task.named_parameters() if weight.requires_grad]
    if settings.metric not in (None, *task.metrics, *task.costly_metrics):
        raise unknown("train.metric", str(settings.metric), (*task.metrics, *task.costly_metrics))
    if settings.metric in task.costly_metrics and task.depth(len(validation)) is None:
        raise GatepoolError(f"train.metric={settings.metric} needs every score at once: set validation_subset")
    if settings.graphs and not is_capturable(task):
        raise GatepoolError("this model's step waits for the device, so it cannot take train.graphs=true")
    if settings.accumulate > 1 and task.couples_samples:
        raise GatepoolError("this loss compares a batch's samples, so train.accumulate would not make a larger batch")
    if settings.penalty and not any(matches(name, settings.penalised) for name in names):
        log.warning("train.penalty does nothing, as train.penalised matches no parameter")
    trained = [name for name in names if is_trained(name, settings)]
    for update in settings.updates:
        if trained and not any(matches(name, update.moves) for name in trained):
            raise GatepoolError(f"train.updates: {some(map(repr, update.moves))} matches none of {some(trained)}")
    tensors = list(task.state_dict())
    for key in ("trainable", "frozen", "rates"):
        for pattern in getattr(settings, key):
            if not any(matches(name, [pattern]) for name in tensors):
                parts = dict.fromkeys(name.split(".")[1] for name in names)
                raise GatepoolError(f"train.{key}: {pattern!r} matches none of the model's parts: {some(parts, 12)}")
    if not trained:
        raise GatepoolError("train.trainable and train.frozen leave nothing to train")


def check_job(config: Config, ranks: int) -> None:
    """For a launcher, whose machine may have neither the job's GPUs nor its memory."""
    run, stages = plan_run(config)
    check_run(run, stages, ranks, torch.device("meta"))
    out = locate(config.out)
    checkpoints = Checkpoints(out)
    with suppress(DamagedError):  # The job will go back to an earlier checkpoint.
        for step in checkpoints.steps()[:1]:
            Run.open(out).changes(run, checkpoints.progress(step).stage)
