"""A part of what is to be predicted on. Raw files are packed first, so that they reach a model as a dataset does."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from gatepool.data.arrays import feature_modality
from gatepool.data.dataset import Dataset, Split
from gatepool.data.manifest import MANIFEST, Manifest, describe
from gatepool.data.media.formats import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from gatepool.data.media.isolation import start_decoding
from gatepool.data.sources.item import Item, Sample
from gatepool.data.writing import add_split, write_samples
from gatepool.errors import DamagedError, some
from gatepool.files import printable
from gatepool.parallel import beat
from gatepool.schema import MediaSettings, Schema
from gatepool.storage import remove

_MEDIA = VIDEO_SUFFIXES | AUDIO_SUFFIXES | IMAGE_SUFFIXES
_FEWEST_FOR_WORKERS = 4


class Named(NamedTuple):
    name: str | None
    """None for a record, which holds its own."""
    item: Item


@dataclass
class Opened:
    names: list[str]
    errors: dict[int, str]
    """By place in `names`."""
    split: Split | None
    """A row for each of the others, in order."""

    @property
    def places(self) -> list[int]:
        return [place for place in range(len(self.names)) if place not in self.errors]

    def leave_out(self, reasons: dict[int, str]) -> None:
        """By place in the split."""
        if reasons and self.split:
            places = self.places
            self.errors |= {places[number]: reason for number, reason in reasons.items()}
            self.split = replace(self.split, rows=np.delete(self.split.rows, list(reasons)))


@dataclass(frozen=True)
class Stored:
    data: str
    split: str
    span: range
    identity: str

    def __len__(self) -> int:
        return len(self.span)

    def open(self, dataset: Dataset) -> Opened:
        split = replace(dataset.stored(self.split), rows=np.array(self.span))
        return Opened(split.index.keys.take(split.rows).to_pylist(), {}, split)


@dataclass(frozen=True)
class Files:
    items: list[Named]

    def __len__(self) -> int:
        return len(self.items)

    def open(self, folder: Path, schema: Schema) -> Opened:
        opened, media = Opened([], {}, None), schema.media
        scan = write_samples(folder / "input.tar", self._samples(schema, opened), media)
        if len(scan.table):
            add_split(manifest := Manifest(media=media), folder, "input", [scan], {})
            manifest.write(folder / MANIFEST)
            opened.split = Dataset(folder).stored("input")
        return opened

    def _samples(self, schema: Schema, opened: Opened) -> Iterator[Sample]:
        loads = deque(self._start(item, schema.media) for _, item in self.items)
        for place, (name, item) in enumerate(self.items):
            beat("decoding")
            try:
                sample = _for_model(loads.popleft()(), schema, name or str(item.path))
            except DamagedError as error:
                opened.names.append(printable(name or str(item.path)))
                opened.errors[place] = printable(str(error))
            else:
                opened.names.append(printable(name or sample["__key__"]))
                yield sample | {"__key__": f"{opened.names[-1]}, input {place + 1}"}

    def _start(self, item: Item, media: MediaSettings) -> Callable[[], Sample]:
        load = partial(item.load, media)
        return (
            start_decoding(load, name=str(item.path)) if is_media(item) and len(self) >= _FEWEST_FOR_WORKERS else load
        )


Part = Stored | Files
"""Its `repr` names all that it holds, down to each file's size and time."""


def _for_model(sample: Sample, schema: Schema, name: str) -> Sample:
    """Without what would clash with the part's other samples, and under the model's names."""
    arrays = [each for each, modality in schema.modalities.items() if modality.kind == "features"]
    usual = {"video_audio": "audio"} | ({"features": arrays[0]} if len(arrays) == 1 else {})
    kept = {}
    for field, value in sample.items():
        own, dot, rest = field.partition(".")
        if own not in schema.modalities and usual.get(own, own) + dot + rest not in sample:
            own = usual.get(own, own)
        if rest == "npy" and own in schema.taken:
            ours, theirs = schema.modalities[own], feature_modality(value.shape, value.dtype)
            # Bytes are quantised, so they stand for other numbers than floats of the same values.
            if (ours.width, ours.dtype == "uint8") != (theirs.width, theirs.dtype == "uint8"):
                raise DamagedError(f"{name}: the model's {own!r} is {describe(ours)}, the data's {describe(theirs)}")
        elif rest in ("npy", "json"):
            continue
        kept[own + dot + rest] = value
    if len(kept) == 1:
        raise DamagedError(f"{name} has none of what the model takes: {some(schema.taken)}")
    return kept


def is_media(item: Item) -> bool:
    return item.path.suffix.lower() in _MEDIA


def opened_parts(parts: Sequence[Part], schema: Schema) -> Iterator[Opened]:
    """Each is decoded while the one before is in use, and lasts until the next is asked for."""
    datasets = lru_cache(2)(Dataset)

    def open_one(number: int, part: Part) -> Opened:
        return (
            part.open(datasets(part.data))
            if isinstance(part, Stored)
            else part.open(Path(scratch, str(number)), schema)
        )

    with TemporaryDirectory(prefix="gatepool-") as scratch, ThreadPoolExecutor(1, "gatepool-inputs") as pool:
        jobs = (pool.submit(open_one, *each) for each in enumerate(parts))
        pending = deque(islice(jobs, 1))
        for number in range(len(parts)):
            opened = pending.popleft().result()
            pending.extend(islice(jobs, 1))
            yield opened
            remove(Path(scratch, str(number)))
