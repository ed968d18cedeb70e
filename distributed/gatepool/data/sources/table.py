"""A CSV or TSV with a `path` column, label columns, and optionally `split` and `group`."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from gatepool.data.classes import clean_label, label_number
from gatepool.data.sources.delimited import read_rows
from gatepool.data.sources.item import FileItem
from gatepool.data.splits import split_name
from gatepool.errors import GatepoolError, some, unknown

_FLAGS = {
    **dict.fromkeys(("1", "1.0", "true", "yes"), True),
    **dict.fromkeys(("0", "0.0", "false", "no", ""), False),
}
Row = dict[str, str]


def read_table(
    table: Path, split: str | None, label_columns: Sequence[str], separator: str | None
) -> dict[str, list[FileItem]]:
    header, rows = _read(table)
    columns = [name.strip().lower() for name in label_columns or ["label"]]
    if not label_columns and "label" not in header and set(header) <= {"path", "split", "group"}:
        columns = []
    for column in columns:
        if column not in header:
            raise GatepoolError(f"{table}: {unknown('column', column, header)} (name the labels with --labels)")
    if split and all(row.get("split") for row in rows.values()):
        raise GatepoolError(f"{table} has a split column, so leave out --split")
    labels = _labels(table, list(rows.values()), columns, separator)

    found: dict[Path, tuple[str, FileItem]] = {}
    missing = []
    for (line, row), row_labels in zip(rows.items(), labels, strict=True):
        for column in ["path"] + ["split"] * ("split" in header and not split):
            if not row[column]:
                raise GatepoolError(f"{table}, line {line}: the {column} is blank")
        key = os.path.normpath(row["path"].replace("\\", "/"))
        path = _find(table.parent, key)
        if path is None:
            missing.append(f"{row['path']} (line {line})")
            continue
        row_split = split_name(row.get("split") or split or "train")
        item = FileItem(path, unicodedata.normalize("NFC", key), row_labels, row.get("group"))
        first_split, first = found.setdefault(path.resolve(), (row_split, item))
        if first_split != row_split:
            raise GatepoolError(f"{table}, line {line}: {key} is in both {first_split} and {row_split}")
        if row_labels and first is not item:  # A file may have a row for each of its labels.
            first.labels = list(dict.fromkeys([*map(str, first.labels or []), *row_labels]))
    if missing:
        raise GatepoolError(f"{table}: files not found, looking from the table's folder: {some(missing)}")

    splits: dict[str, list[FileItem]] = {}
    for row_split, item in found.values():
        splits.setdefault(row_split, []).append(item)
    return splits


def _read(table: Path) -> tuple[list[str], dict[int, Row]]:
    numbered = read_rows(table, lambda cells: "path" in map(str.lower, cells))
    if not numbered:
        raise GatepoolError(f"{table}: found no header row with a column named 'path'")
    header = [name.lower() for name in numbered[0][1]]
    if repeated := {name for name in header if name and header.count(name) > 1}:
        raise GatepoolError(f"{table}: more than one column is named {some(map(repr, sorted(repeated)))}")
    rows = {}
    for line, cells in numbered[1:]:
        if len(cells) > len(header):
            raise GatepoolError(
                f"{table}, line {line}: {len(cells)} cells under {len(header)} column names; "
                "put quotes around a cell that holds the delimiter"
            )
        rows[line] = dict.fromkeys(header, "") | dict(zip(header, cells, strict=False))
    if not rows:
        raise GatepoolError(f"{table}: there are no rows under the header")
    return header, rows


def _find(folder: Path, name: str) -> Path | None:
    """macOS stores accents decomposed, and spreadsheets compose them."""
    spellings = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((folder / spelling for spelling in spellings if (folder / spelling).is_file()), None)


def _labels(table: Path, rows: list[Row], columns: list[str], separator: str | None) -> list[list[str] | None]:
    """Each row's labels. None is an unlabelled row; [] is one to which no class applies."""
    cells = {row[column] for row in rows for column in columns}
    if not any(cells):
        return [None] * len(rows)
    if len(columns) > 1 and all(cell.lower() in _FLAGS for cell in cells):
        return [[column for column in columns if _FLAGS[row[column].lower()]] for row in rows]
    if separator is None:
        _refuse_lists(table, cells)
    labels = [[label for column in columns for label in _split(row[column], separator)] for row in rows]
    return [list(dict.fromkeys(row)) if row or separator else None for row in labels]


def _split(cell: str, separator: str | None) -> list[str]:
    if not separator:
        parts = [cell]
    elif cell.startswith("[") and cell.endswith("]"):  # A list as Python or JSON prints it.
        parts = [part.strip(" '\",") for part in cell[1:-1].split(separator)]
    else:
        parts = cell.split(None if separator == " " else separator)
    return [label for label in map(clean_label, parts) if label]


def _refuse_lists(table: Path, cells: set[str]) -> None:
    # Spaces also occur in names such as "playing piano". They mean a list if the words are numbers, or if
    # a few words make up many different cells.
    words = {word for cell in cells for word in cell.split()}
    spaces_separate = len(words) < len(cells - {""}) or all(label_number(word) is not None for word in words)
    pattern = r"[,;|]|^\[.*\]$" + "| " * spaces_separate
    for cell in sorted(cells):
        if match := re.search(pattern, cell):
            separator = match[0] if len(match[0]) == 1 else ","
            raise GatepoolError(
                f"{table}: the label {cell!r} looks like a list: "
                f"add --separator '{separator}', or --separator '' if it is one name"
            )
