"""`gatepool predict`. Raw files are packed first, so that they reach the model exactly as a dataset does."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from gatepool.data.dataset import Dataset, Split
from gatepool.data.foreign import TAR_ENDINGS
from gatepool.data.loader import Loader
from gatepool.data.manifest import MANIFEST, Manifest
from gatepool.data.media.formats import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from gatepool.data.sources import yt8m
from gatepool.data.sources.folders import list_files
from gatepool.data.sources.item import FileItem, Item
from gatepool.data.writing import add_split, labels_in, write_shards
from gatepool.engine.run import Run
from gatepool.engine.runtime import chosen_kernels, join_ranks, local_device
from gatepool.engine.scoring import best_task, score_split
from gatepool.errors import GatepoolError, some
from gatepool.schema import Classes, MediaSettings, Schema

# Of a folder, only the files that give a modality of the model are taken.
_SOURCES = {"video": VIDEO_SUFFIXES, "audio": VIDEO_SUFFIXES | AUDIO_SUFFIXES, "image": IMAGE_SUFFIXES}


def predict(run: str | Path, inputs: Sequence[str | Path] | str | Path, *, top: int = 5) -> list[dict[str, Any]]:
    """One prediction for each file, and for each sample of a shard or dataset, in order."""
    stored, device = Run.open(Path(run)), local_device()
    config, schema = stored.config, stored.data_schema
    paths = [
        file
        for path in ([inputs] if isinstance(inputs, str | Path) else inputs)
        for file in _expand(Path(path), schema)
    ]
    task = best_task(Path(run), stored, device)
    join_ranks(device)

    predictions = []
    with chosen_kernels(config, device):
        for split, names in _splits(paths, schema.media):
            lengths = sum(split.index.locations(name).lengths for name in schema.modalities)
            if len(empty := np.flatnonzero(lengths == 0)):
                raise GatepoolError(f"{names[empty[0]]} has none of what the model takes: {some(schema.modalities)}")
            scored = score_split(task, Loader(split, schema, config.input, device), config.eval_batch, top)
            answers = task.predictions(scored, top)
            predictions += [{"input": name, **answer} for name, answer in zip(names, answers, strict=True)]
    return predictions


def _expand(path: Path, schema: Schema) -> list[Path]:
    if not path.exists():
        raise GatepoolError(f"{path}: no such file or folder")
    if path.is_file() or _is_packed(path):
        return [path]
    usable = {suffix for name in schema.modalities for suffix in _SOURCES.get(name, ())}
    if any(modality.kind == "features" for modality in schema.modalities.values()):
        usable = {".npy", ".npz", *yt8m.SUFFIXES}
    files = [file for file in list_files(path) if file.suffix.lower() in usable or _is_packed(file)]
    if not files:
        raise GatepoolError(f"{path}: found nothing to predict on")
    return files


def _is_packed(path: Path) -> bool:
    return (path / MANIFEST).is_file() or path.name.endswith(TAR_ENDINGS)


def _splits(paths: list[Path], media: MediaSettings) -> Iterator[tuple[Split, list[str]]]:
    """The inputs as splits, each with its samples' names."""
    for packed, group in groupby(paths, _is_packed):
        if packed:
            for dataset in map(Dataset, group):
                for split in map(dataset.stored, dataset.manifest.splits):
                    yield split, split.index.keys.to_pylist()
            continue
        items: list[Item] = []
        names: list[Path | None] = []
        for path in group:
            is_records = path.suffix.lower() in yt8m.SUFFIXES
            found = yt8m.list_records(path) if is_records else [FileItem(path, f"{path}, input {len(items) + 1}")]
            if not found:
                raise GatepoolError(f"{path}: it holds no records")
            items += found
            names += [None if is_records else path] * len(found)
        with TemporaryDirectory(prefix="gatepool-") as folder:
            split = _pack(Path(folder), items, media)
            yield split, [str(name or split.index.key(row)) for row, name in enumerate(names)]


def _pack(folder: Path, items: list[Item], media: MediaSettings) -> Split:
    manifest = Manifest(media=media, classes=Classes(names=["unused"]))
    scans, _ = write_shards(folder, "input", items, media)
    add_split(manifest, folder, "input", scans, dict.fromkeys(labels_in(scans), 0))
    manifest.write(folder / MANIFEST)
    return Dataset(folder).stored("input")
