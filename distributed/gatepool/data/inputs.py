"""What is to be predicted on. Raw files are packed first, so that they reach a model exactly as a dataset does."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

from gatepool.data.dataset import Dataset, Split, is_packed
from gatepool.data.foreign import TAR_ENDINGS
from gatepool.data.manifest import MANIFEST, Manifest
from gatepool.data.media.formats import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from gatepool.data.sources import yt8m
from gatepool.data.sources.item import FileItem, Item, TextItem
from gatepool.data.writing import add_split, labels_in, plan_shards, write_shard
from gatepool.errors import GatepoolError, some
from gatepool.files import read_text
from gatepool.schema import Classes, MediaSettings, Schema
from gatepool.storage import Location, Stamp, locate, names_in, stamp, walk
from gatepool.workers import in_parallel

# Of a folder, only the files that give a modality of the model are taken.
_BY_KIND = {"features": {".npy", ".npz", *yt8m.SUFFIXES}, "text": {".txt"}}
_BY_NAME = {"video": VIDEO_SUFFIXES, "audio": VIDEO_SUFFIXES | AUDIO_SUFFIXES, "image": IMAGE_SUFFIXES}

Input = tuple[Location, Stamp | None]
"""A raw file, or with None a tar or dataset."""


def input_splits(inputs: Sequence[str | Path], schema: Schema) -> Iterator[tuple[Split, list[str]]]:
    """Each with its samples' names."""
    paths = [found for path in inputs for found in _expand(locate(path), schema)]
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


def _expand(path: Location, schema: Schema) -> list[Input]:
    file = stamp(path)
    if file or is_packed(str(path)):
        return [(path, None if path.name.endswith(TAR_ENDINGS) else file)]
    if not names_in(path):
        raise GatepoolError(f"{path}: no such file, and no folder with files in it")
    usable = {
        suffix
        for name, modality in schema.modalities.items()
        for suffix in _BY_KIND.get(modality.raw_kind) or _BY_NAME.get(name, set())
    }
    files = [
        (file, None if is_tar else each)
        for file, each in walk(path).items()
        if (is_tar := file.name.endswith(TAR_ENDINGS)) or file.suffix.lower() in usable
    ]
    if not files:
        raise GatepoolError(f"{path}: found nothing to predict on")
    return files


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
