"""`gatepool train`: checks everything it can, then opens or resumes the run and trains its stages."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from gatepool.config import Config, load_config
from gatepool.data.dataset import Dataset, Split
from gatepool.data.foreign import PIPE
from gatepool.data.loader import Loader
from gatepool.engine.checkpoint import Checkpoints, Progress
from gatepool.engine.monitor import Monitor
from gatepool.engine.run import Run, refuse_foreign_files
from gatepool.engine.runtime import chosen_kernels, join_ranks, local_device, on_first_rank, repeatable
from gatepool.engine.schedule import Schedule
from gatepool.engine.trainer import Trainer, check_trainable
from gatepool.errors import GatepoolError, some
from gatepool.files import locked
from gatepool.parallel import rank

log = logging.getLogger(__name__)


def train(recipe: str | Path | Config, settings: Mapping[str, Any] | None = None, **more: Any) -> dict[str, Any]:
    """Train, or continue the run in `out`. Returns its best step and that step's validation metrics.

    train("gated-netvlad", {"train.lr": 3e-4}, data="grid", out="run")
    """
    config = recipe if isinstance(recipe, Config) else load_config(recipe, {**(settings or {}), **more})
    config = config.model_copy(update={"out": str(Path(config.out).expanduser())})
    if not config.data.startswith(PIPE):
        config = config.model_copy(update={"data": str(Path(config.data).expanduser().absolute())})
    device, out = local_device(), Path(config.out)
    dataset = Dataset(config.data)
    training, validation = _splits(dataset)
    run = Run(
        config=config, data_schema=dataset.schema(training, config.modalities), data_fingerprint=dataset.fingerprint()
    )
    refuse_foreign_files(out)
    join_ranks(device, even_alone=True)
    check_trainable(run, device)

    with ExitStack() as stack:
        stack.enter_context(chosen_kernels(config, device))
        stack.enter_context(repeatable())
        run, progress = on_first_rank(lambda: _open(run, stack))
        loader = partial(Loader, schema=run.data_schema, config=config.input, device=device)
        monitor = stack.enter_context(closing(Monitor(out, progress.step, active=rank() == 0)))
        progress = Trainer(run, loader(training), loader(validation), monitor, device).run(progress)
    assert progress.best is not None
    return {"run": str(out), "steps": progress.step, "best_step": progress.best.step, **progress.best.metrics}


def _splits(dataset: Dataset) -> tuple[Split, Split]:
    training, validation = dataset.split("train").require_labels(), dataset.split("val")
    if not len(validation):
        raise GatepoolError(f"{dataset.location}: train is one sample or one group, so none can be held out")
    counts = training.index.class_counts(training.rows, 1)
    if ((counts == 0) | (counts == len(training))).all():
        raise GatepoolError(
            f"{dataset.location}: every training sample has the same labels, so there is nothing to learn"
        )
    return training, validation.require_labels()


def _open(run: Run, stack: ExitStack) -> tuple[Run, Progress]:
    out = Path(run.config.out)
    out.mkdir(parents=True, exist_ok=True)
    stack.enter_context(locked(out))
    progress = Checkpoints(out).latest()
    if progress is not None:
        stored = Run.open(out)
        changes = stored.changes(run.config, run.data_fingerprint, progress.stage)
        # A split added since then may have brought new classes.
        run = run.model_copy(update={"data_schema": stored.data_schema})
        _announce(run, progress, changes)
    run.store(out)
    return run, progress or Progress()


def _announce(run: Run, progress: Progress, changes: list[str]) -> None:
    out, stages = run.config.out, run.config.stage_settings()
    last = Schedule(stages[-1], run.data_schema.samples)
    if progress.stage < len(stages) - 1 or last.steps_left(progress):
        log.info("continuing %s from step %d%s", out, progress.step, f", with {some(changes, 9)}" * bool(changes))
        return
    limit = "patience" if last.stopped_early(progress) else "steps" if last.settings.steps else "epochs"
    advice = f"raise train.{limit} to go on, or choose a new out="
    if changes:
        raise GatepoolError(f"{out} has finished, so {some(changes)} would do nothing: {advice}")
    log.info("%s has finished: %s", out, advice)
