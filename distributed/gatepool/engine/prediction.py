"""`gatepool predict`. Raw files are packed first, so that they reach the model exactly as a dataset does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from gatepool.data.dataset import Dataset, Split, is_packed
from gatepool.data.foreign import TAR_ENDINGS
from gatepool.data.manifest import MANIFEST, Manifest
from gatepool.data.media.formats import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from gatepool.data.sources import yt8m
from gatepool.data.sources.item import FileItem, Item, TextItem
from gatepool.data.writing import add_split, labels_in, plan_shards, write_shard
from gatepool.engine.ensembles import Runs, Trained
from gatepool.engine.runtime import chosen_kernels
from gatepool.engine.scoring import score_split
from gatepool.engine.submissions import PAIRS, write_submissions
from gatepool.errors import GatepoolError, some
from gatepool.files import read_text
from gatepool.parallel import join_ranks, local_device, on_first_rank, rank, watching
from gatepool.schema import Classes, MediaSettings, Schema
from gatepool.storage import Location, Stamp, locate, names_in, stamp, walk
from gatepool.tasks.base import Scored, Task
from gatepool.tasks.captioning import Describing
from gatepool.workers import in_parallel

# Of a folder, only the files that give a modality of the model are taken.
_SOURCES = {"video": VIDEO_SUFFIXES, "audio": VIDEO_SUFFIXES | AUDIO_SUFFIXES, "image": IMAGE_SUFFIXES}

_BATCHES_AT_ONCE = 64
"""A collection is scored in parts, since all its regions may not fit in memory."""

Input = tuple[Location, Stamp | None]
"""A raw file, or with None a tar or dataset."""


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
    top = max(top, PAIRS) if kaggle else top
    join_ranks()
    task, predictions = trained.task(device), list[dict[str, Any]]()
    with chosen_kernels(trained.run.config, device), torch.random.fork_rng([device] * (device.type == "cuda")):
        torch.manual_seed(trained.run.config.seed + rank())
        for _, names, scored in scored_inputs(
            trained, task, [inputs] if isinstance(inputs, str | Path) else inputs, top
        ):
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
    return [
        draw_attention(folder, number, name, words, weights, locate(name) if on_grid and Path(name).is_file() else None)
        for number, (name, words, weights) in enumerate(
            zip(names, task.sentences(scored), scored["attention"], strict=True), first
        )
    ]


def scored_inputs(
    trained: Trained, task: Task, inputs: Sequence[str | Path], top: int
) -> Iterator[tuple[Split, list[str], Scored]]:
    """The inputs as splits, each with its samples' names and scores."""
    config, schema = trained.run.config, trained.run.data_schema
    for split, names in _splits([found for path in inputs for found in _expand(locate(path), schema)], schema):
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


def _expand(path: Location, schema: Schema) -> list[Input]:
    file = stamp(path)
    if file or is_packed(str(path)):
        return [(path, None if path.name.endswith(TAR_ENDINGS) else file)]
    if not names_in(path):
        raise GatepoolError(f"{path}: no such file, and no folder with files in it")
    usable = set()
    for name, modality in schema.modalities.items():
        kind = modality.raw_kind
        usable |= {"features": {".npy", ".npz", *yt8m.SUFFIXES}, "text": {".txt"}}.get(kind) or _SOURCES.get(
            name, set()
        )
    files = [
        (file, None if is_tar else each)
        for file, each in walk(path).items()
        if (is_tar := file.name.endswith(TAR_ENDINGS)) or file.suffix.lower() in usable
    ]
    if not files:
        raise GatepoolError(f"{path}: found nothing to predict on")
    return files


def _splits(paths: list[Input], schema: Schema) -> Iterator[tuple[Split, list[str]]]:
    for packed, group in groupby(paths, lambda found: found[1] is None):
        if packed:
            for dataset in (Dataset(path) for path, _ in group):
                for split in map(dataset.stored, dataset.manifest.splits):
                    yield split, split.index.keys.to_pylist()
            continue
        items: list[Item] = []
        names: list[Location | None] = []
        for path, file in group:
            assert file is not None
            is_records = path.suffix.lower() in yt8m.SUFFIXES
            found = (
                yt8m.list_records(path, file)
                if is_records
                else [_item(path, file, f"{path}, input {len(items) + 1}", schema)]
            )
            if not found:
                raise GatepoolError(f"{path}: it holds no records")
            items += found
            names += [None if is_records else path] * len(found)
        with TemporaryDirectory(prefix="gatepool-") as folder:
            split = _pack(Path(folder), items, schema.media)
            yield split, [str(name or split.index.key(row)) for row, name in enumerate(names)]


def _item(path: Location, file: Stamp, key: str, schema: Schema) -> FileItem:
    """A .txt file is the model's text, if it has just one."""
    texts = [name for name, each in schema.modalities.items() if each.raw_kind == "text"]
    if path.suffix.lower() != ".txt" or len(texts) != 1:
        return FileItem(path, file, key)
    if not (text := read_text(path).strip()):
        raise GatepoolError(f"{path} is empty")
    return TextItem(path, file, key, texts={texts[0]: [text]})


def _pack(folder: Path, items: list[Item], media: MediaSettings) -> Split:
    manifest = Manifest(media=media, classes=Classes(names=["unused"]))
    scans = list(in_parallel(write_shard, plan_shards(folder, "input", items, media), "decode"))
    if unreadable := [reason for scan in scans for reason in scan.unreadable]:
        raise GatepoolError(some(unreadable))
    add_split(manifest, folder, "input", scans, dict.fromkeys(labels_in(scans), 0))
    manifest.write(folder / MANIFEST)
    return Dataset(folder).stored("input")
