"""All that can be found wrong with a job before anything is written or queued."""

import logging
from contextlib import suppress

import torch

from gatepool.batch import UNLABELLED
from gatepool.config import Config
from gatepool.data.dataset import Dataset, Split
from gatepool.data.fitting import fitted
from gatepool.data.foreign import PIPE
from gatepool.data.streams import MAIN
from gatepool.engine.checkpoint import Checkpoints
from gatepool.engine.run import Run, refuse_foreign_files
from gatepool.engine.scoring import task_with
from gatepool.engine.update import matches
from gatepool.errors import DamagedError, GatepoolError, some, unknown
from gatepool.storage import locate

log = logging.getLogger(__name__)


def plan_run(config: Config) -> tuple[Run, dict[str, Split], Split]:
    """The run, with the samples of each training stream and those for validation."""
    data = config.data if config.data.startswith(PIPE) else str(locate(config.data).absolute())
    config = config.model_copy(update={"data": data, "out": str(locate(config.out))})
    dataset = Dataset(config.data)
    whole, validation = dataset.split("train"), dataset.split("val")
    takes_unlabelled = any(settings.streams.get("unlabelled") for settings in config.stage_settings())
    training = whole.require_labels(quietly=takes_unlabelled)
    streams = {MAIN: training}
    if takes_unlabelled and len(unlabelled := whole.unlabelled()):
        streams[UNLABELLED] = unlabelled
    elif takes_unlabelled:
        log.warning("every training sample has a label, so there are no unlabelled ones to learn from")
    if not len(validation):
        raise GatepoolError(f"{data}: train is one sample or one group, so none can be held out")
    schema = fitted(dataset.schema(training, config.modalities), training, config.input)
    if not schema.targets and set(schema.class_counts) <= {0, len(training)}:
        raise GatepoolError(f"{data}: every training sample has the same labels, so there is nothing to learn")
    refuse_foreign_files(locate(config.out))
    run = Run(config=config, data_schema=schema, data_fingerprint=dataset.fingerprint())
    return run, streams, validation.require_labels().subset(config.validation_subset)


def check_model(run: Run, validation: Split, ranks: int, device: torch.device) -> None:
    task = task_with(None, run.data_schema, run.config, device)
    names = [name for name, _ in task.named_parameters()]
    for settings in run.config.stage_settings():
        settings.rank_batch(ranks)
        if settings.metric not in (None, *task.metrics, *task.costly_metrics):
            raise unknown("train.metric", str(settings.metric), (*task.metrics, *task.costly_metrics))
        if settings.metric in task.costly_metrics and task.depth(len(validation)) is None:
            raise GatepoolError(f"train.metric={settings.metric} needs every score at once: set validation_subset")
        if settings.graphs and (device.type == "cpu" or settings.zero):
            raise GatepoolError("train.graphs=true needs a GPU and train.zero=0")
        if settings.penalty and not any(matches(name, settings.penalised) for name in names):
            log.warning("train.penalty does nothing, as train.penalised matches no parameter")
        for pattern in settings.trainable:
            if not any(matches(name, [pattern]) for name in names):
                raise GatepoolError(f"train.trainable: {pattern!r} matches none of {some(names)}")


def check_job(config: Config, ranks: int) -> None:
    """For a launcher, whose machine may have neither the job's GPUs nor its memory."""
    run, _, validation = plan_run(config)
    check_model(run, validation, ranks, torch.device("meta"))
    out = locate(config.out)
    checkpoints = Checkpoints(out)
    with suppress(DamagedError):  # The job will go back to an earlier checkpoint.
        for step in checkpoints.steps()[:1]:
            Run.open(out).changes(run.config, run.data_fingerprint, checkpoints.progress(step).stage)
