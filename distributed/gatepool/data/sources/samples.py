"""Samples given as Python mappings. They wait in a temporary file, since they are shuffled before they are packed."""

import io
import pickle
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gatepool.data.arrays import LABEL_NAMES
from gatepool.data.classes import check_not_flags, clean_label
from gatepool.data.media.encoding import as_jpeg
from gatepool.data.media.formats import reading
from gatepool.data.media.image import opened_image, upright
from gatepool.data.sources.columns import Columns
from gatepool.data.sources.item import (
    SUFFIXES,
    FileItem,
    Sample,
    check_modality_name,
    checked_features,
    file_fields,
    text_fields,
)
from gatepool.data.splits import split_name
from gatepool.errors import GatepoolError
from gatepool.schema import CAPTION, MediaSettings
from gatepool.storage import Stamp, read_range

_ABOUT = ("key", "split", "group")


@dataclass(slots=True)
class GivenItem(FileItem):
    data: Mapping[str, Any] | None = None

    def modalities(self) -> Mapping[str, Any]:
        return self.data or {}

    def fields(self, media: MediaSettings) -> Sample:
        fields: Sample = {}
        for name, value in self.modalities().items():
            with reading(f"sample {self.key!r}, {name}"):
                fields |= {} if value is None else _fields(name, value, media)
        return fields


@dataclass(slots=True)
class SpooledItem(GivenItem):
    offset: int = 0

    def modalities(self) -> Mapping[str, Any]:
        # The file is this process's own, in a private folder.
        data: Mapping[str, Any] = pickle.loads(read_range(self.path, self.offset, self.size))
        return data


def spool_samples(
    samples: Iterable[Mapping[str, Any]], spool: Path, split: str | None, columns: Columns
) -> dict[str, list[FileItem]]:
    splits: dict[str, list[FileItem]] = {}
    targets = columns.targets
    with spool.open("wb") as file:
        for number, sample in enumerate(samples):
            if not isinstance(sample, Mapping):
                raise GatepoolError(
                    f"sample {number} is a {type(sample).__name__}: give a dict of its label and modalities"
                )
            given = {name: value for name, value in sample.items() if value is not None}
            own_split = split_name(given.get("split") or split or "train")
            key = str(given.get("key", f"{own_split}-{number}"))
            labels = columns.labels or [name for name in sample if name.lower() in LABEL_NAMES and name not in targets]
            data = {name: value for name, value in given.items() if name not in (*_ABOUT, *labels, *targets)}
            if columns.captions:
                cells = [data.pop(name) for name in columns.captions if name in data]
                data[CAPTION] = [text for cell in cells for text in np.ravel(cell).tolist()]
            _check_names(key, data)
            offset, size = file.tell(), file.write(pickle.dumps(data))
            item = SpooledItem(spool, Stamp(size, ""), key, group=str(given.get("group", "")), offset=offset)
            with reading(f"sample {key!r}"):
                if targets:
                    item.set_targets([given.get(name) for name in targets])
                elif found := [given[name] for name in labels if name in given]:
                    item.labels = _labels(found)
            splits.setdefault(own_split, []).append(item)
    if not splits:
        raise GatepoolError("there are no samples to pack")
    return splits


def _check_names(key: str, data: Mapping[str, Any]) -> None:
    if not data:
        raise GatepoolError(f"sample {key!r} has no modality")
    for name in data:
        check_modality_name(name)


def _labels(cells: list[Any]) -> list[str]:
    values = [value for cell in cells for value in np.ravel(list(cell) if isinstance(cell, set) else cell).tolist()]
    if any(isinstance(value, float) and not value.is_integer() for value in values):
        raise ValueError("its label is no whole number: name numbers to predict with targets=")
    check_not_flags([int(value) if isinstance(value, float | bool) else value for value in values])
    return [clean_label(str(int(value) if isinstance(value, float) else value)) for value in values]


def _fields(name: str, value: Any, media: MediaSettings) -> Sample:
    if isinstance(value, bytes):
        value = opened_image(io.BytesIO(value))
    if isinstance(value, Image.Image):
        return {f"{name}.jpg": as_jpeg(upright(value, media.short_side))}
    texts = [value] if isinstance(value, str) else value
    if isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts):
        if any(re.fullmatch(r"[^\s:]+\.\w+", text) and Path(text).suffix.lower() in SUFFIXES for text in texts):
            raise ValueError("this looks like a file's name; give a file as a pathlib.Path")
        return text_fields(CAPTION if name.lower() in (CAPTION, f"{CAPTION}s") else name, list(texts))
    if hasattr(value, "detach"):  # A tensor, which may be on a GPU, have a gradient, or be of a type that numpy lacks.
        value = (value.float() if "bfloat" in str(value.dtype) else value).detach().cpu()
    if not isinstance(value, Path):
        return {f"{name}.npy": checked_features(np.atleast_1d(np.asarray(value)))}
    fields = file_fields(value, media)
    if len({field.partition(".")[0] for field in fields}) > 1:  # A video with sound, or several arrays.
        return {field if field.startswith(f"{name}.") else f"{name}_{field}": data for field, data in fields.items()}
    return {f"{name}.{field.partition('.')[2]}": data for field, data in fields.items()}
