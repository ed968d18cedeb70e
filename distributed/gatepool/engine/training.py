"""`gatepool train`: opens or resumes a run, and trains its stages."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from gatepool.config import Config, load_config
from gatepool.engine.checkpoint import Checkpoints
from gatepool.engine.monitor import Monitor
from gatepool.engine.planning import plan_run
from gatepool.engine.preflight import check_run
from gatepool.engine.progress import Progress
from gatepool.engine.run import Run, library_versions
from gatepool.engine.runtime import chosen_kernels, repeatable
from gatepool.engine.saver import Saver
from gatepool.engine.schedule import Schedule, is_finished
from gatepool.engine.stopping import noting_signals
from gatepool.engine.trainer import Resumed, Trainer
from gatepool.errors import GatepoolError, some
from gatepool.locks import locked
from gatepool.parallel import beat, join_ranks, local_device, on_first_rank, rank, watching, world_size
from gatepool.storage import locate

log = logging.getLogger(__name__)


def train(recipe: str | Path | Config, settings: Mapping[str, Any] | None = None, **more: Any) -> dict[str, Any]:
    """Train, or continue the run in `out`. Returns its best step and that step's validation metrics.

    train("gated-netvlad", {"train.lr": 3e-4}, data="grid", out="run")
    """
    config = recipe if isinstance(recipe, Config) else load_config(recipe, {**(settings or {}), **more})
    with opened(config) as trainer, noting_signals():
        for _ in trainer.rounds():
            pass
    progress = trainer.progress
    assert progress.best is not None
    result = {"run": trainer.config.out, "steps": progress.step, "best_step": progress.best.step}
    return result | progress.best.metrics | ({"corrupt_in_training": progress.corrupt} if progress.corrupt else {})


@contextmanager
def opened(config: Config, *, wait: bool = False) -> Iterator[Trainer]:
    """The trainer of a run that this job alone may write, at its newest whole checkpoint."""
    run, stages = plan_run(config)
    device, out = local_device(), locate(run.config.out)
    join_ranks(even_alone=True)
    check_run(run, stages, world_size(), device)
    checkpoints, resumed = Checkpoints(out), Resumed()

    def take_over() -> tuple[Run, Progress]:
        nonlocal checkpoints
        beat("opening the run")
        checkpoints = Checkpoints(out, stack.enter_context(locked(out, wait=wait)))
        return _resume(run, checkpoints, resumed), resumed.progress

    with watching(config.stall_seconds), chosen_kernels(config, device), repeatable(), ExitStack() as stack:
        run, resumed.progress = on_first_rank(take_over)
        monitor = stack.enter_context(closing(Monitor(run, resumed.progress.step, active=rank() == 0)))
        saver = stack.enter_context(closing(Saver(checkpoints, monitor.publish)))
        trainer = Trainer(run.config, run.data_schema, stages, checkpoints, saver, monitor, device, resumed)
        resumed = Resumed()  # So that the checkpoint's tensors are freed once the trainer has loaded them.
        yield trainer


def _resume(run: Run, checkpoints: Checkpoints, resumed: Resumed) -> Run:
    out = locate(run.config.out)
    if latest := checkpoints.latest():
        resumed.progress, resumed.weights, resumed.moments = latest
        stored = Run.open(out)
        changes = stored.changes(run, resumed.progress.stage)
        # A split added since then may have brought new classes.
        run = run.model_copy(update={"data_schema": stored.data_schema})
        _announce(run, resumed.progress, changes)
    run.versions = library_versions()
    run.store(out)
    checkpoints.discard_after(resumed.progress.step)
    return run


def _announce(run: Run, progress: Progress, changes: list[str]) -> None:
    out, last = run.config.out, Schedule(run.config.stage_settings()[-1], run.data_schema.samples)
    if not is_finished(run.config, run.data_schema.samples, progress):
        log.info("continuing %s from step %d%s", out, progress.step, f", with {some(changes, 9)}" * bool(changes))
        return
    limit = "patience" if last.stopped_early(progress) else "steps" if last.settings.steps else "epochs"
    place = f"stages.{len(run.config.stages) - 1}" if any(limit in each for each in run.config.stages[-1:]) else "train"
    advice = f"raise {place}.{limit} to go on, or choose a new out="
    if changes:
        raise GatepoolError(f"{out} has finished, so {some(changes)} would do nothing: {advice}")
    log.info("%s has finished: %s", out, advice)
