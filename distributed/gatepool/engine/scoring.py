"""Runs a plain model over a split. Validation, `eval` and `predict` all come through here."""

from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from gatepool.config import Config
from gatepool.data.corruption import CorruptSamples
from gatepool.data.index import Integers
from gatepool.data.loader import Loader
from gatepool.engine import stopping
from gatepool.engine.runtime import repeatable
from gatepool.engine.tensors import Tensors
from gatepool.errors import GatepoolError, Stopped
from gatepool.parallel import beat, gather_objects, rank, world_size
from gatepool.progress import progress_bar
from gatepool.schema import Schema
from gatepool.tasks import Task, build_task
from gatepool.tasks.base import Scored


def task_with(weights: Tensors | None, schema: Schema, config: Config, device: torch.device, stage: int = -1) -> Task:
    """A task with these weights, or with None a newly initialised one."""
    with device:
        task = build_task(schema, config, stage)
    if weights is not None:
        task.load_state_dict(weights)
    return task.to(device)


class SplitScores(NamedTuple):
    rows: Integers
    """Of the sound samples, each once and in order."""
    scored: Scored
    faults: list[str]
    """Why each other sample is corrupt."""


def score_split(
    task: Task, loader: Loader, batch_size: int, top: int | None = None, *, quietly: bool = False
) -> SplitScores:
    """`task.score` of every sample, on every rank.

    Ranks take turns at the batches that one rank would form, so their number cannot change a score.
    """
    batches = loader.partition(batch_size)
    own = batches[rank() :: world_size()]
    scored, faults = [], []
    task.eval()
    with torch.no_grad(), repeatable(), closing(loader.whole(own)) as stream:
        bar = progress_bar(
            loader.split.name, len(own), iterable=stream, leave=False, delay=5, disable=quietly or rank() > 0
        )
        for batch, rows, found in bar:
            beat(f"scoring {loader.split.name!r}")
            faults += found
            if batch is not None:
                scored.append((rows, {name: part.numpy(force=True) for name, part in task.score(batch, top).items()}))
            if stopping.received():
                break
    by_rank, faults_by_rank, received = zip(*gather_objects((scored, faults, stopping.received())), strict=True)
    if any(received):
        raise Stopped(max(received))
    faults = sorted(fault for each in faults_by_rank for fault in each)
    if not any(by_rank):
        return SplitScores(loader.split.rows[:0], {}, faults)
    row_lists, outputs = zip(
        *sorted((batch for each in by_rank for batch in each), key=lambda batch: batch[0][0]), strict=True
    )
    all_rows = np.concatenate(row_lists)
    parts = {name: _joined([each.pop(name) for each in outputs]) for name in list(outputs[0])}

    for part in () if top is None and task.counts_nan_as_wrong else parts.values():
        if len(broken := part.isnan().nonzero()):
            raise GatepoolError(f"{loader.split.describe(all_rows[int(broken[0, 0])])}: the model's scores are NaN")
    return SplitScores(all_rows, parts, faults)


def _joined(parts: list[NDArray[Any]]) -> torch.Tensor:
    """It empties `parts` as it goes, since a split's regions may take gigabytes."""
    shape = np.max([part.shape for part in parts], 0)
    end = shape[0] = sum(map(len, parts))
    joined = np.zeros(shape, parts[0].dtype)
    while parts:
        part = parts.pop()
        joined[(slice(end - len(part), end), *map(slice, part.shape[1:]))] = part
        end -= len(part)
    return torch.from_numpy(joined)


def measure(task: Task, loader: Loader, config: Config, *, thoroughly: bool) -> tuple[dict[str, float], SplitScores]:
    """Thoroughly, with the task's costly metrics too, unless the split is too large for them."""
    depth = task.depth(len(loader.split)) if thoroughly else None
    rows, scored, faults = scores = score_split(task, loader, config.eval_batch, depth)
    if not scored:
        raise GatepoolError(f"every sample of {loader.split.name!r} is corrupt; for one: {faults[0]}")
    CorruptSamples(len(loader.split), config.max_corrupt).add(faults, len(loader.split))
    counts = {"count": len(rows)} | ({"corrupt": len(faults)} if faults else {})
    with torch.no_grad(), repeatable():
        metrics = task.summarise(scored, loader.captions(rows) if "captions" in task.needs else [], depth is not None)
    return counts | metrics, scores
