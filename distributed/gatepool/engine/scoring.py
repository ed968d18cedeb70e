"""Runs a plain model over a split. Validation, `eval` and `predict` all come through here."""

from contextlib import closing

import numpy as np
import torch
from torch import Tensor

from gatepool.config import Config
from gatepool.data.corruption import CorruptSamples
from gatepool.data.loader import Loader
from gatepool.engine import signals
from gatepool.engine.checkpoint import Checkpoints, Tensors
from gatepool.engine.run import Run
from gatepool.engine.runtime import repeatable
from gatepool.errors import GatepoolError, Stopped
from gatepool.parallel import beat, gather_objects, rank, tensors_from_first_rank, world_size
from gatepool.progress import progress_bar
from gatepool.schema import Schema
from gatepool.storage import Location
from gatepool.tasks import Task, build_task


def task_with(weights: Tensors | None, schema: Schema, config: Config, device: torch.device) -> Task:
    """A task with these weights, or with None a newly initialised one."""
    with device:
        task = build_task(schema, config)
    if weights is not None:
        task.load_state_dict(weights)
    return task.to(device)


def best_task(folder: Location, run: Run, device: torch.device) -> Task:
    weights = tensors_from_first_rank(Checkpoints(folder).best_weights, device)
    return task_with(weights, run.data_schema, run.config, device)


def score_split(task: Task, loader: Loader, batch_size: int, top: int | None = None) -> tuple[list[Tensor], list[str]]:
    """On every rank: `task.score` of each sound sample, once and in order, and why each other one is corrupt.

    Ranks take turns at the batches that one rank would form, so their number cannot change a score.
    """
    batches = loader.partition(batch_size)
    own = batches[rank() :: world_size()]
    scored, faults = [], []
    task.eval()
    with torch.no_grad(), repeatable(), closing(loader.whole(own)) as stream:
        bar = progress_bar(loader.split.name, len(own), iterable=stream, leave=False, delay=5, disable=rank() > 0)
        for batch, rows, found in bar:
            beat(f"scoring {loader.split.name!r}")
            faults += found
            if batch is not None:
                scored.append([rows, *(part.numpy(force=True) for part in task.score(batch, top))])
            if signals.received():
                break
    by_rank, faults_by_rank, received = zip(*gather_objects((scored, faults, signals.received())), strict=True)
    if any(received):
        raise Stopped(max(received))
    faults = sorted(fault for each in faults_by_rank for fault in each)
    if not any(by_rank):
        raise GatepoolError(f"every sample of {loader.split.name!r} is corrupt; for one: {faults[0]}")
    in_order = sorted((batch for each in by_rank for batch in each), key=lambda batch: batch[0][0])
    all_rows, *parts = (torch.from_numpy(np.concatenate(part)) for part in zip(*in_order, strict=True))

    for part in parts:
        if len(broken := part.isnan().nonzero()):
            raise GatepoolError(f"{loader.split.describe(int(all_rows[broken[0, 0]]))}: the model's scores are NaN")
    return parts, faults


def measure(task: Task, loader: Loader, batch_size: int, max_corrupt: float) -> dict[str, float]:
    scored, faults = score_split(task, loader, batch_size)
    CorruptSamples(len(loader.split), max_corrupt).add(faults, len(loader.split))
    return {"count": len(scored[0]), **({"corrupt": len(faults)} if faults else {}), **task.summarise(scored)}
