"""Runs a plain model over a split. Validation, `eval` and `predict` all come through here."""

from contextlib import closing
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from gatepool.config import Config
from gatepool.data.loader import Loader
from gatepool.engine.checkpoint import WEIGHTS, Checkpoints, Tensors
from gatepool.engine.run import Run
from gatepool.engine.runtime import repeatable
from gatepool.errors import GatepoolError
from gatepool.parallel import gather_objects, rank, world_size
from gatepool.progress import progress_bar
from gatepool.schema import Schema
from gatepool.tasks import Task, build_task


def task_with(weights: Tensors | None, schema: Schema, config: Config, device: torch.device) -> Task:
    """A task with these weights, or with None a newly initialised one."""
    with device:
        task = build_task(schema, config)
    if weights is not None:
        task.load_state_dict(weights)
    return task.to(device)


def best_task(folder: Path, run: Run, device: torch.device) -> Task:
    checkpoints = Checkpoints(folder)
    if (progress := checkpoints.latest()) is None:
        raise GatepoolError(f"{folder} has no checkpoint yet")
    weights = checkpoints.load(progress.best.step if progress.best else progress.step, WEIGHTS)
    return task_with(weights, run.data_schema, run.config, device)


def score_split(task: Task, loader: Loader, batch_size: int, top: int | None = None) -> list[Tensor]:
    """`task.score` of every sample, once and in order, on every rank.

    Ranks take turns at the batches that one rank would form, so their number cannot change a score.
    """
    batches = loader.partition(batch_size)
    own = batches[rank() :: world_size()]
    task.eval()
    with torch.no_grad(), repeatable(), closing(loader.whole(own)) as stream:
        bar = progress_bar(loader.split.name, len(own), iterable=stream, leave=False, delay=5, disable=rank() > 0)
        scored = [[part.numpy(force=True) for part in task.score(batch, top)] for batch in bar]
    by_rank = gather_objects(scored)
    in_order = [by_rank[number % world_size()][number // world_size()] for number in range(len(batches))]
    parts = [torch.from_numpy(np.concatenate(part)) for part in zip(*in_order, strict=True)]

    for part in parts:
        if len(broken := part.isnan().nonzero()):
            sample = loader.split.describe(loader.split.rows[int(broken[0, 0])])
            raise GatepoolError(f"{sample}: its scores are NaN; its features or the weights are not finite")
    return parts


def measure(task: Task, loader: Loader, batch_size: int) -> dict[str, float]:
    scored = score_split(task, loader, batch_size)
    return {"count": len(scored[0]), **task.summarise(scored)}
