"""What a report says of a model beyond its curves: its classes, its worst mistakes, and which inputs it leans on."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
import torch
from PIL import Image

from gatepool.data.copying import thumbnails
from gatepool.data.dataset import Dataset, Split, is_packed
from gatepool.engine.evaluation import Evaluation
from gatepool.engine.scoring import SplitScores
from gatepool.engine.trained import Trained
from gatepool.errors import GatepoolError
from gatepool.schema import CAPTION, NO_LABEL
from gatepool.tasks.classification import Classification

_MISTAKES, _FRAMES, _SIDE, _FEWEST_GUESSES = 24, 3, 112, 3
_MOST_EXTRACTIONS = 8


@dataclass
class Mistake:
    key: str
    error: float
    wanted: list[str]
    prediction: dict[str, Any]
    pictures: list[Image.Image]


@dataclass
class Review:
    split: str
    metrics: dict[str, float]
    classes: list[dict[str, Any]]
    error_name: str
    mistakes: list[Mistake]
    metric: str
    without: dict[str, float]
    """That metric with each modality taken away, where there are several."""


def review(run: str | Path, split: str | None, data: str | Path | None, subset: int | None) -> Review:
    evaluation = Evaluation(Trained(run), split, data, subset)
    task, (metrics, scores) = evaluation.task, evaluation.measure()
    stored = evaluation.split.available()
    present = [name for name in task.schema.modalities if task.schema.name_among(name, stored) in stored]
    metric = "top1" if "top1" in metrics else task.metrics[0]
    return Review(
        evaluation.split.name,
        metrics,
        task.class_table(scores.scored) if isinstance(task, Classification) else [],
        task.error_name,
        list(_mistakes(evaluation, scores)),
        metric,
        {name: evaluation.measure([name])[0][metric] for name in present if len(present) > 1},
    )


def _mistakes(evaluation: Evaluation, scores: SplitScores) -> Iterator[Mistake]:
    task, split, (rows, scored, _) = evaluation.task, evaluation.split, scores
    captions = split.index.texts(CAPTION, rows) if "captions" in task.needs else []
    with torch.no_grad():
        errors = task.errors(scored, captions)
    raw = _with_pictures(split)
    for place in errors.argsort(descending=True, stable=True)[:_MISTAKES].tolist():
        if errors[place] <= 0:
            return
        own, key = {name: values[place : place + 1] for name, values in scored.items()}, split.index.key(rows[place])
        if "targets" in own:
            wanted = [f"{name} {value:.4g}" for name, value in zip(task.schema.targets, own["targets"][0], strict=True)]
        elif "labels" in task.needs:
            labels = split.index.labels(rows[place : place + 1])[0]
            wanted = [split.manifest.classes.names[label] for label in labels if label != NO_LABEL]
        else:
            wanted = captions[place]
        (prediction,) = task.predictions(own, max(_FEWEST_GUESSES, len(wanted)))
        yield Mistake(key, errors[place].item(), wanted, prediction, _pictures(raw, key) if raw else [])


def _with_pictures(split: Split) -> Split | None:
    """The samples, or those that their features were extracted from while these are still there."""
    name = split.name if split.name in split.manifest.splits else "train"
    with suppress(GatepoolError):
        for _ in range(_MOST_EXTRACTIONS):
            manifest = split.manifest
            if any(modality.kind == "pictures" for modality in manifest.modalities.values()):
                return split
            if not (manifest.extraction and manifest.extracted_from and is_packed(manifest.extracted_from)):
                break
            split = Dataset(manifest.extracted_from).stored(name)
            if split.manifest.splits[name].identity != manifest.extraction.splits[name]:
                break
    return None


def _pictures(split: Split, key: str) -> list[Image.Image]:
    row, pictures = pc.index(split.index.keys, key).as_py(), []
    for name, modality in split.manifest.modalities.items():
        with suppress(GatepoolError):  # A damaged picture is no reason to go without the report.
            pictures += thumbnails(split, row, name, _FRAMES, _SIDE) if modality.kind == "pictures" and row >= 0 else []
    return pictures
