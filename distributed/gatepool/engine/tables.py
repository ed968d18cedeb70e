"""Predictions as a CSV or Parquet file with a row for each input, written without holding them all."""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from gatepool.config.nested import flatten
from gatepool.errors import GatepoolError, some
from gatepool.files import inert, refuse_overwriting
from gatepool.storage import Location, local_copy, read_range, replacing, stamp

Row = dict[str, Any]
_ROWS_AT_ONCE = 8192
_MOST_HEADER_BYTES = 2**22  # Holds a label and a score for each of 100,000 classes.


def check_table(path: Location) -> None:
    if path.suffix.lower() not in _WRITERS:
        raise GatepoolError(f"{path}: predictions are written to a .csv or a .parquet file")
    if path.suffix.lower() == ".csv" or not stamp(path):
        refuse_overwriting(path, b"input,")
    elif _columns(path)[:1] != ["input"]:
        refuse_overwriting(path, b"\0")


def _columns(path: Location) -> list[str]:
    if not (file := stamp(path)):
        return []
    if path.suffix.lower() == ".csv":
        start = read_range(path, 0, min(file.size, _MOST_HEADER_BYTES)).decode(errors="replace")
        return next(csv.reader(io.StringIO(start, newline="")), [])
    with local_copy(path) as copy, suppress(pa.ArrowException):
        return list(pq.read_schema(copy).names)
    return []


def _refuse_losing_columns(path: Location, example: Row) -> None:
    """A table of the user's may start as an output does, or be one that they added to."""

    def unnumbered(column: str) -> str:
        return re.sub(r"_\d+$", "", column)

    ours = {"chosen", "error", *map(unnumbered, example)}
    if others := [column for column in _columns(path) if unnumbered(column) not in ours]:
        raise GatepoolError(f"{path} has {some(map(repr, others))}, which would be lost: move it, and run this again")


def write_table(path: Location, predictions: Callable[[], Iterable[Row]], *, with_errors: bool) -> None:
    example = next((_row(each) for each in predictions() if "error" not in each), {"input": ""})
    _refuse_losing_columns(path, example)
    with replacing(path) as temporary:
        _WRITERS[path.suffix.lower()](
            temporary, example | ({"error": ""} if with_errors else {}), map(_row, predictions())
        )


def _row(prediction: Row) -> Row:
    row = {"input": prediction["input"]}
    for place, label in enumerate(prediction.get("labels", ()), 1):
        row |= {f"label_{place}": label["label"], f"score_{place}": label["score"]}
    return row | flatten({name: value for name, value in prediction.items() if name != "labels"})


def _write_csv(path: Path, example: Row, rows: Iterator[Row]) -> None:
    def cells(row: Row) -> Row:
        row = row | ({"chosen": ";".join(row["chosen"])} if "chosen" in row else {})
        row |= {f"embedding_{place}": value for place, value in enumerate(row.pop("embedding", ()), 1)}
        return {name: inert(value) if isinstance(value, str) else value for name, value in row.items()}

    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.DictWriter(file, list(cells(example)))
        table.writeheader()
        table.writerows(map(cells, rows))


def _write_parquet(path: Path, example: Row, rows: Iterator[Row]) -> None:
    # An empty list would not say what it holds.
    schema = pa.Table.from_pylist([example | ({"chosen": [""]} if "chosen" in example else {})]).schema
    with pq.ParquetWriter(path, schema) as table:
        while group := list(islice(rows, _ROWS_AT_ONCE)):
            table.write_table(pa.Table.from_pylist(group, schema))


_WRITERS = {".csv": _write_csv, ".parquet": _write_parquet}
