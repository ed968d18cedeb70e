"""A CSV or TSV with a `path` column, label columns, and optionally `split` and `group`."""

import logging
import os
import posixpath
import re
import unicodedata
from functools import partial
from pathlib import Path
from urllib.parse import quote

from gatepool.data.media.formats import reading
from gatepool.data.sources.columns import Columns
from gatepool.data.sources.delimited import read_rows
from gatepool.data.sources.item import SUFFIXES, FileItem, TextItem
from gatepool.data.sources.label_cells import Row, row_labels, row_slots
from gatepool.data.splits import split_name
from gatepool.errors import GatepoolError, some, unknown
from gatepool.schema import CAPTION, SLOTS
from gatepool.storage import Location, Stamp, is_web, locate, stamps

log = logging.getLogger(__name__)

_TIME_COLUMN = re.compile(r"(.*[ _])?(start|end|stop)([ _].*|time)?")


def read_table(table: Location, split: str | None, named: Columns) -> dict[str, list[FileItem]]:
    header, rows = _read(table, named)
    targets, (columns, texts) = named.targets, _chosen_columns(table, header, named)
    if split and all(row.get("split") for row in rows.values()):
        raise GatepoolError(f"{table} has a split column, so leave out --split")
    labels = row_labels(table, rows, [] if targets else columns, named.separator)
    slots = row_slots(table, rows, [] if targets else columns)
    _refuse_segments(table, rows, [name for name in header if _TIME_COLUMN.fullmatch(name) and name not in columns])

    found: dict[Location, tuple[str, FileItem]] = {}
    files, missing = _find(table.parent, {_key(row["path"]) for row in rows.values()}), []
    for (line, row), own_labels, own_slots in zip(rows.items(), labels, slots, strict=True):
        own_texts = {name: [row[column] for column in own if row[column]] for name, own in texts.items()}
        needs_file = not any(own for name, own in own_texts.items() if name != CAPTION)
        for column in ["path"] * needs_file + ["split"] * ("split" in header and not split):
            if not row[column]:
                raise GatepoolError(f"{table}, line {line}: the {column} is blank")
        key = _key(row["path"]) if row["path"] else f"{table.stem}, line {line}"
        if row["path"] and key not in files:
            missing.append(f"{row['path']} (line {line})")
            continue
        row_split = split_name(row.get("split") or split or "train")
        kind, file = (FileItem, files[key]) if row["path"] else (TextItem, (table.with_name(key), Stamp(0, "")))
        item = kind(
            *file, unicodedata.normalize("NFC", key), own_labels, row.get("group"), texts=own_texts | {SLOTS: own_slots}
        )
        if targets:
            with reading(f"{table}, line {line}"):
                item.set_targets([row[column] for column in columns])
        first_split, first = found.setdefault(
            item.path.resolve() if isinstance(item.path, Path) else item.path, (row_split, item)
        )
        if first_split != row_split:
            raise GatepoolError(f"{table}, line {line}: {key} is in both {first_split} and {row_split}")
        if first.targets != item.targets:
            raise GatepoolError(f"{table}, line {line}: {key} has other targets on an earlier line")
        if first is not item:
            _merge(first, item)
    if missing:
        raise GatepoolError(f"{table}: files not found, looking from the table's folder: {some(missing)}")

    splits: dict[str, list[FileItem]] = {}
    for row_split, item in found.values():
        splits.setdefault(row_split, []).append(item)
    return splits


def _chosen_columns(table: Location, header: list[str], named: Columns) -> tuple[list[str], dict[str, list[str]]]:
    """Those of the labels or targets, and of each text modality."""
    texts = {name: list(map(str.lower, own)) for name, own in named.texts_among(header).items()}
    for column in {column for own in texts.values() for column in own} - set(header):
        raise GatepoolError(f"{table}: {unknown('column', column, header)}")
    columns = [name.strip().lower() for name in named.targets or named.labels]
    if not columns and (
        "label" in header or not (CAPTION in texts or set(header) <= {"path", "split", "group", *texts})
    ):
        columns = ["label"]
    for column in columns:
        if column not in header:
            raise GatepoolError(f"{table}: {unknown('column', column, header)} (name the labels with --labels)")
    return columns, texts


def _merge(first: FileItem, later: FileItem) -> None:
    """A file may have a row for each of its labels or captions. Two people may well write the same caption."""
    labels = list(dict.fromkeys(map(str, [*(first.labels or []), *(later.labels or [])])))
    adds_label = len(labels) > len(first.labels or [])
    first.labels = labels or first.labels
    for name, texts in later.texts.items():
        repeats = name == CAPTION and not adds_label
        first.texts[name] += [text for text in texts if repeats or text not in first.texts[name]]


def _read(table: Location, named: Columns) -> tuple[list[str], dict[int, Row]]:
    numbered = read_rows(table, lambda cells: "path" in map(str.lower, cells))
    if not numbered:
        # Text may be all that there is, but then no column may name a file: that would be a misspelt `path`.
        numbered = read_rows(table, lambda cells: (named.text or ["text"])[0].lower() in map(str.lower, cells))
        if any(Path(cell).suffix.lower() in SUFFIXES for _, cells in numbered[1:2] for cell in cells):
            numbered = []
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
        rows[line] = dict.fromkeys(["path", *header], "") | dict(zip(header, cells, strict=False))
    if not rows:
        raise GatepoolError(f"{table}: there are no rows under the header")
    return header, rows


def _refuse_segments(table: Location, rows: dict[int, Row], columns: list[str]) -> None:
    spans: dict[str, list[str]] = {}
    for line, row in rows.items() if columns else ():
        span = [row[column] for column in columns]
        if spans.setdefault(row["path"], span) != span:
            raise GatepoolError(f"{table}, line {line}: a second part of {row['path']}; cut the parts into files first")
    if columns:
        log.warning("packing whole files, whatever %s say", some(map(repr, columns)))


def _key(path: str) -> str:
    return path if "://" in path else os.path.normpath(path.replace("\\", "/"))


def _find(folder: Location, keys: set[str]) -> dict[str, tuple[Location, Stamp]]:
    found: dict[str, tuple[Location, Stamp]] = {}
    # macOS stores accents decomposed, and spreadsheets compose them.
    for spell in (str, partial(unicodedata.normalize, "NFC"), partial(unicodedata.normalize, "NFD")):
        paths = {key: _beside(folder, spell(key)) for key in keys - found.keys()}
        present = stamps(paths.values())
        found |= {key: (path, present[path]) for key, path in paths.items() if path in present}
    return found


def _beside(folder: Location, name: str) -> Location:
    if "://" in name or name.startswith("/"):
        return locate(name)
    if isinstance(folder, Path):
        return folder / name
    scheme, _, base = str(folder).partition("://")
    return locate(f"{scheme}://{posixpath.normpath(f'{base}/{quote(name) if is_web(folder) else name}')}")
