"""What is to be predicted on: files, folders, tables, datasets or Python's samples, cut into parts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import groupby
from pathlib import Path
from typing import Any

from gatepool.data.dataset import Dataset, is_packed
from gatepool.data.foreign import TAR_ENDINGS
from gatepool.data.input_parts import Files, Named, Part, Stored, is_media
from gatepool.data.manifest import MANIFEST
from gatepool.data.media.formats import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, reading
from gatepool.data.media.limits import check_text
from gatepool.data.sources import yt8m
from gatepool.data.sources.columns import Columns
from gatepool.data.sources.delimited import TABLE_SUFFIXES
from gatepool.data.sources.item import FileItem, Sample, text_fields
from gatepool.data.sources.samples import GivenItem
from gatepool.data.sources.table import read_inputs
from gatepool.data.writing import SHARD_BYTES
from gatepool.errors import DamagedError, GatepoolError, unknown
from gatepool.files import read_text
from gatepool.schema import CAPTION, MediaSettings, Schema
from gatepool.storage import Location, Stamp, StorageError, locate, names_in, stamp, walk

Input = str | Path | Mapping[str, Any]
Inputs = Input | Sequence[Input]

# Of a folder, only the files that give a modality of the model are taken.
_BY_KIND = {"features": {".npy", ".npz", *yt8m.SUFFIXES}, "text": {".txt"}}
_BY_NAME = {"video": VIDEO_SUFFIXES, "audio": VIDEO_SUFFIXES | AUDIO_SUFFIXES, "image": IMAGE_SUFFIXES}
_MEDIA_IN_A_PART, _ITEMS_IN_A_PART, _BATCHES_IN_A_PART = 64, 1024, 32


@dataclass(slots=True)
class _TextFile(FileItem):
    modality: str = ""

    def fields(self, media: MediaSettings) -> Sample:
        with reading(self.path):
            check_text(self.size)
            return text_fields(self.modality, [read_text(self.path)])


@dataclass(slots=True)
class Unreadable(FileItem):
    """A file of many samples that cannot be listed. It counts as one input."""

    reason: str = ""

    def fields(self, media: MediaSettings) -> Sample:
        raise DamagedError(self.reason)


def as_list(inputs: Inputs) -> list[Input]:
    return [inputs] if isinstance(inputs, str | Location | Mapping) else list(inputs)


def plan_parts(inputs: Inputs, schema: Schema, batch: int) -> list[Part]:
    """The cuts do not depend on the number of ranks, so that a job can continue on another."""
    parts: list[Part] = []
    found = (each for number, given in enumerate(as_list(inputs), 1) for each in _expand(given, number, schema))
    for is_dataset, alike in groupby(found, lambda each: isinstance(each, Dataset)):
        if is_dataset:
            parts += [part for each in alike if isinstance(each, Dataset) for part in _stored_parts(each, batch)]
        else:
            parts += _file_parts(each for each in alike if isinstance(each, Named))
    return parts


def _stored_parts(dataset: Dataset, batch: int) -> Iterator[Stored]:
    size = _BATCHES_IN_A_PART * batch
    for name, entry in dataset.manifest.splits.items():
        for start in range(0, entry.count, size):
            yield Stored(
                dataset.location,
                name,
                range(start, min(entry.count, start + size)),
                f"{dataset.folder} {entry.identity}",
            )


def _file_parts(items: Iterator[Named]) -> list[Files]:
    parts, room = list[Files](), 0.0
    for each in items:
        share = max(1 / (_MEDIA_IN_A_PART if is_media(each.item) else _ITEMS_IN_A_PART), each.item.size / SHARD_BYTES)
        if share > room:
            parts.append(Files([]))
            room = 1
        parts[-1].items.append(each)
        room -= share
    return parts


def _expand(given: Input, number: int, schema: Schema) -> Iterator[Named | Dataset]:
    if isinstance(given, Mapping):
        absent = {name.lower(): name for name in schema.modalities if name not in given}
        for name in given.keys() - schema.modalities.keys():
            if get_close_matches(name.lower(), absent, cutoff=0.8):
                raise unknown("modality", name, absent.values())
        data = {
            name: value
            for name, value in given.items()
            if name in (*schema.modalities, CAPTION) or isinstance(value, Path)
        }
        name = str(given.get("key", f"sample {number}"))
        yield Named(name, GivenItem(Path(name), Stamp(0, ""), name, data=data))
        return
    file = stamp(path := locate(given))
    if file and path.suffix.lower() in TABLE_SUFFIXES:
        columns = Columns(text=[name for name in _texts(schema) if name not in ("text", CAPTION)])
        yield from (Named(item.key, item) for item in read_inputs(path, columns))
    elif file:
        yield from _of_file(path, file, schema)
    elif is_packed(str(path)) or (str(path).endswith(TAR_ENDINGS) and not names_in(path)):  # Or a pattern of tars.
        yield Dataset(path)
    else:
        for each in _usable_files(path, schema).items():
            yield from _of_file(*each, schema)


def _usable_files(folder: Location, schema: Schema) -> dict[Location, Stamp]:
    if not names_in(folder):
        raise GatepoolError(f"{folder}: no such file, and no folder with files in it")
    usable = {
        suffix
        for name, modality in schema.taken.items()
        for suffix in _BY_KIND.get(modality.raw_kind) or _BY_NAME.get(name, set())
    }
    present = walk(folder)
    datasets = {path.parent for path in present if path.name == MANIFEST}  # Their samples are of the files around them.
    files = {
        path: file
        for path, file in present.items()
        if path.suffix.lower() in usable or (path.name.endswith(TAR_ENDINGS) and path.parent not in datasets)
    }
    if not files:
        raise GatepoolError(f"{folder}: found nothing to predict on")
    return files


def _of_file(path: Location, file: Stamp, schema: Schema) -> Iterator[Named | Dataset]:
    suffix = path.suffix.lower()
    if path.name.endswith(TAR_ENDINGS) or suffix in yt8m.SUFFIXES:
        yield from _samples_in(path, file)
    elif suffix == ".parquet":
        raise GatepoolError(f"{path}: pack Parquet first, and predict on that dataset")
    elif suffix == ".txt" and len(texts := _texts(schema)) == 1:
        yield Named(str(path), _TextFile(path, file, path.name, modality=texts[0]))
    else:
        yield Named(str(path), FileItem(path, file, path.name))


def _samples_in(path: Location, file: Stamp) -> Sequence[Named | Dataset]:
    try:
        if path.name.endswith(TAR_ENDINGS):
            return [Dataset(path)]
        if records := yt8m.list_records(path, file):
            return [Named(None, record) for record in records]
        reason = f"{path}: it holds no records"
    except StorageError:
        raise
    except GatepoolError as error:
        reason = str(error)
    return [Named(str(path), Unreadable(path, file, path.name, reason=reason))]


def _texts(schema: Schema) -> list[str]:
    return [name for name, each in schema.modalities.items() if each.raw_kind == "text"]
