"""A split's index: one Arrow file, mapped into memory and so shared by the ranks of a node.

A row is a sample: `key`, `shard`, `group` (a hash) and `labels` (null if it has none). Each modality adds
`NAME/length`, `NAME/encoding`, and `NAME/offsets` and `NAME/sizes`, the byte ranges of its files in the shard.
Text also has `NAME/texts`, so that vocabularies and references need no shard.
If any sample could not be indexed, `fault` says why. `pack` adds `content`, a hash of the sample's data.
"""

import hashlib
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gatepool.errors import GatepoolError
from gatepool.schema import CAPTION, NO_LABEL, SLOTS
from gatepool.storage import Location, replacing

Integers = NDArray[np.int64]


class Encoding(IntEnum):
    ABSENT = 0
    UINT8 = 1  # These three ranges are bare row-major arrays: the .npy header is left out.
    FLOAT16 = 2
    FLOAT32 = 3
    NPY = 4  # Any other array, with its header.
    IMAGE = 5  # A range for each frame.
    PCM = 6  # Bare 16 kHz mono int16.
    CONTAINER = 7  # A video or audio file as it came.
    TEXT = 8


_ROWS_AT_ONCE = 2**18
FAULT, CONTENT = "fault", "content"
SAMPLE_COLUMNS = {"key": pa.large_string(), "group": pa.uint64(), "labels": pa.large_list(pa.string())}
TEXTS_COLUMN = pa.large_list(pa.large_string())
MODALITY_COLUMNS = {
    "length": pa.int32(),
    "encoding": pa.uint8(),
    "offsets": pa.large_list(pa.int64()),
    "sizes": pa.large_list(pa.int64()),
}


@dataclass(frozen=True)
class Locations:
    """Where one modality of every sample lies. Row r's ranges start at `first[r]` in the last two."""

    lengths: NDArray[np.int32]
    encodings: NDArray[np.uint8]
    first: Integers
    offsets: Integers
    sizes: Integers

    def extent(self, row: int, number: int = 0) -> tuple[int, int]:
        """The offset and size of one of the row's files."""
        file = self.first[row] + number
        return int(self.offsets[file]), int(self.sizes[file])


class Index:
    def __init__(self, path: Path) -> None:
        try:
            self._columns = pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0)
        except (pa.ArrowException, OSError) as error:
            raise GatepoolError(f"{path}: the index cannot be read ({error})") from error
        self.shards: NDArray[np.int32] = self._columns["shard"].to_numpy()
        self.groups: NDArray[np.uint64] = self._columns["group"].to_numpy()
        self.keys = self._columns["key"]
        self._faults = self._columns[FAULT] if FAULT in self._columns.schema.names else None
        self._first_label, self._labels = _flat(self._columns["labels"])

    def __len__(self) -> int:
        return len(self.shards)

    @property
    def contents(self) -> NDArray[np.uint64]:
        """Empty for other people's tars, which are indexed without reading them whole."""
        return self._columns[CONTENT].to_numpy() if CONTENT in self._columns.schema.names else self.groups[:0]

    def key(self, row: int) -> str:
        return str(self.keys[int(row)].as_py())

    def faults(self, rows: Integers) -> dict[int, str]:
        """Why some of these samples could not be indexed, by their place in `rows`."""
        if self._faults is None:
            return {}
        faults = self._faults.take(rows)
        return {int(place): faults[int(place)].as_py() for place in np.flatnonzero(faults.is_valid())}

    def locations(self, modality: str) -> Locations:
        if f"{modality}/length" not in self._columns.schema.names:
            none = np.zeros(0, np.int64)
            rows = len(self)
            return Locations(np.zeros(rows, np.int32), np.zeros(rows, np.uint8), np.zeros(rows, int), none, none)
        lengths, encodings, offsets, sizes = (self._columns[f"{modality}/{part}"] for part in MODALITY_COLUMNS)
        return Locations(lengths.to_numpy(), encodings.to_numpy(), *_flat(offsets), _flat(sizes)[1])

    def texts(self, modality: str, rows: Integers) -> list[list[str]]:
        if f"{modality}/texts" not in self._columns.schema.names:
            return [[] for _ in rows]
        return [own or [] for own in self._columns[f"{modality}/texts"].take(rows).to_pylist()]

    @cached_property
    def captioned(self) -> NDArray[np.bool_]:
        """A sample that could not be indexed counts, so that it is met and reported."""
        captioned: NDArray[np.bool_] = self.locations(CAPTION).lengths > 0
        return captioned | np.asarray(self._faults.is_valid()) if self._faults and captioned.any() else captioned

    @property
    def slotted(self) -> NDArray[np.bool_]:
        return self.locations(SLOTS).lengths > 0

    @cached_property
    def labelled(self) -> NDArray[np.bool_]:
        return np.asarray(self._columns["labels"].is_valid())

    @cached_property
    def most_labels(self) -> int:
        return int(np.diff(self._first_label).max())

    def labels(self, rows: Integers) -> Integers:
        """[rows, most labels] class ids, padded with NO_LABEL."""
        places = self._first_label[rows, None] + np.arange(max(1, self.most_labels))
        present = places < self._first_label[rows + 1, None]
        labels = np.full(places.shape, NO_LABEL)
        labels[present] = self._labels[places[present]]
        return labels

    def label_counts(self, rows: Integers) -> Integers:
        """Leaving out the samples that could not be indexed."""
        counts: Integers = np.diff(self._first_label)[rows]
        return np.delete(counts, list(self.faults(rows)))

    def class_counts(self, rows: Integers, classes: int) -> Integers:
        counts = np.zeros(classes, np.int64)
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            labels = self._columns["labels"].take(rows[start : start + _ROWS_AT_ONCE]).flatten()
            counts += np.bincount(labels.to_numpy(), minlength=classes)
        return counts


def write_index(path: Location, tables: list[pa.Table], class_ids: dict[str, int]) -> str:
    """Join the shards' tables, with ids in place of their labels. Returns the file's digest."""
    numbered = [
        table.append_column("shard", pa.array(np.full(len(table), shard, np.int32)))
        for shard, table in enumerate(tables)
    ]
    joined = pa.concat_tables(numbered, promote_options="default")
    columns = {name: joined[name].combine_chunks() for name in joined.column_names}
    for name, column in columns.items():
        if pa.types.is_integer(column.type):  # Null where a whole shard lacks the modality.
            columns[name] = column.fill_null(0)

    labels = columns["labels"]
    coded = labels.values.dictionary_encode()
    ids = pa.array([class_ids[label] for label in coded.dictionary.to_pylist()], pa.int32())
    columns["labels"] = pa.LargeListArray.from_arrays(labels.offsets, ids.take(coded.indices), mask=labels.is_null())

    batch = pa.record_batch(columns)
    with replacing(path) as temporary:
        with pa.ipc.new_file(str(temporary), batch.schema) as writer:
            writer.write_batch(batch)
        return index_digest(temporary)


def index_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


def _flat(lists: pa.LargeListArray) -> tuple[Integers, NDArray[Any]]:
    return lists.offsets.to_numpy(), lists.values.to_numpy()
