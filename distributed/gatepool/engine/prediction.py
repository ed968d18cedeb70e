"""`gatepool predict`."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gatepool.data.dataset import Split
from gatepool.data.inputs import input_splits
from gatepool.engine.ensembles import Runs, Trained
from gatepool.engine.runtime import chosen_kernels
from gatepool.engine.scoring import score_split
from gatepool.engine.submissions import PAIRS, write_submissions
from gatepool.errors import GatepoolError, some
from gatepool.parallel import join_ranks, local_device, on_first_rank, rank, watching
from gatepool.storage import Location, locate
from gatepool.tasks.base import Scored, Task
from gatepool.tasks.captioning import Describing

_BATCHES_AT_ONCE = 64
"""A collection is scored in parts, since all its regions may not fit in memory."""


def predict(
    run: Runs,
    inputs: Sequence[str | Path] | str | Path,
    *,
    top: int = 5,
    kaggle: str | Path | None = None,
    coco: str | Path | None = None,
    draw: str | Path | None = None,
    beam: int | None = None,
    temperature: float | None = None,
) -> list[dict[str, Any]]:
    """One prediction for each file, and for each sample of a shard or dataset, in order. Several runs are averaged."""
    trained, device = Trained(run, beam=beam, temperature=temperature), local_device()
    top, inputs = max(top, PAIRS) if kaggle else top, [inputs] if isinstance(inputs, str | Path) else inputs
    join_ranks()
    task, predictions = trained.task(device), list[dict[str, Any]]()
    with chosen_kernels(trained.run.config, device), torch.random.fork_rng([device] * (device.type == "cuda")):
        torch.manual_seed(trained.run.config.seed + rank())
        for _, names, scored in scored_inputs(trained, task, inputs, top):
            answers = task.predictions(scored, top)
            if draw:
                files = on_first_rank(partial(_draw, locate(draw), task, names, scored, len(predictions) + 1))
                answers = [answer | {"drawing": file} for answer, file in zip(answers, files, strict=True)]
            predictions += [{"input": name, **answer} for name, answer in zip(names, answers, strict=True)]
    on_first_rank(lambda: write_submissions(predictions, kaggle, coco))
    return predictions


def _draw(folder: Location, task: Task, names: list[str], scored: Scored, first: int) -> list[str]:
    from gatepool.engine.drawing import draw_attention  # Matplotlib is slow to import.

    if not isinstance(task, Describing) or "attention" not in scored:
        raise GatepoolError("only a captioner with attention can draw where it looked")
    on_grid = [each.is_grid for each in task.schema.modalities.values()] == [True]
    rows = enumerate(zip(names, task.sentences(scored), scored["attention"], strict=True), first)
    return [
        draw_attention(folder, number, name, words, weights, locate(name) if on_grid and Path(name).is_file() else None)
        for number, (name, words, weights) in rows
    ]


def scored_inputs(
    trained: Trained, task: Task, inputs: Sequence[str | Path], top: int
) -> Iterator[tuple[Split, list[str], Scored]]:
    """The inputs as splits, each with its samples' names and scores."""
    config, schema = trained.run.config, trained.run.data_schema
    for split, names in input_splits(inputs, schema):
        for reason in split.index.faults(split.rows).values():
            raise GatepoolError(reason)
        stored_names = (schema.name_among(name, split.manifest.modalities) for name in schema.modalities)
        lengths = sum(split.index.locations(name).lengths for name in stored_names)
        if len(empty := np.flatnonzero(lengths == 0)):
            raise GatepoolError(f"{names[empty[0]]} has none of what the model takes: {some(schema.modalities)}")
        if task.predicts_from_captions and len(bare := np.flatnonzero(~split.index.captioned)):
            raise GatepoolError(
                f"{names[bare[0]]} has no caption, which this model reads: pack a table with --captions"
            )
        at_once = _BATCHES_AT_ONCE * config.eval_batch
        for start in range(0, len(split), at_once):
            part = replace(split, rows=split.rows[start : start + at_once])
            with watching(config.stall_seconds):
                _, scored, faults = score_split(task, trained.loader(part, local_device()), config.eval_batch, top)
            if faults:
                raise GatepoolError(some(faults))
            yield part, names[start : start + at_once], scored
