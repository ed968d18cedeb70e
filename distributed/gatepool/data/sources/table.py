"""A table with a `path` column, label columns, and optionally `split` and `group`."""

import logging
import re
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path

from gatepool.data.media.formats import reading
from gatepool.data.sources.columns import Columns
from gatepool.data.sources.delimited import Rows, read_rows
from gatepool.data.sources.finding import find_files
from gatepool.data.sources.item import SUFFIXES, FileItem, TextItem
from gatepool.data.sources.label_cells import Row, row_labels, row_slots
from gatepool.data.splits import split_name
from gatepool.errors import GatepoolError, some, unknown
from gatepool.schema import CAPTION, SLOTS
from gatepool.storage import Location, Stamp

log = logging.getLogger(__name__)

_PATH_COLUMN = re.compile(r"(file|video|clip|image|audio)([ _-]?(file|path|name))*", re.IGNORECASE)
_LABEL_COLUMNS = ("label", "labels", "class", "category")
_TIME_COLUMN = re.compile(r"(.*[ _])?(start|end|stop)([ _].*|time)?")


def read_table(table: Location, split: str | None, named: Columns) -> dict[str, list[FileItem]]:
    header, rows = _read(table, named)
    targets, texts = named.targets, _text_columns(table, header, named)
    columns = _label_columns(table, header, named, texts)
    if split and all(row.get("split") for row in rows.values()):
        raise GatepoolError(f"{table} has a split column, so leave out --split")
    labels = row_labels(table, rows, [] if targets else columns, named.separator)
    slots = row_slots(table, rows, [] if targets else columns)
    _refuse_segments(table, rows, columns)

    found: dict[Location, tuple[str, FileItem]] = {}
    items = _row_items(table, rows, texts)
    for (line, row), item, own_labels, own_slots in zip(rows.items(), items, labels, slots, strict=True):
        if not row["path"] and not any(own for name, own in item.texts.items() if name != CAPTION):
            raise GatepoolError(f"{table}, line {line}: the {'path' if 'path' in header else 'text'} is blank")
        if "split" in header and not (split or row["split"]):
            raise GatepoolError(f"{table}, line {line}: the split is blank")
        row_split, key = split_name(row.get("split") or split or "train"), item.key
        item.labels, item.group, item.texts[SLOTS] = own_labels, row.get("group"), own_slots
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

    splits: dict[str, list[FileItem]] = {}
    for row_split, item in found.values():
        splits.setdefault(row_split, []).append(item)
    return splits


def read_inputs(table: Location, named: Columns) -> list[FileItem]:
    """An item for each row, whatever its labels and split."""
    header, rows = _read(table, named)
    _refuse_segments(table, rows, ())
    return list(_row_items(table, rows, _text_columns(table, header, named)))


def _row_items(table: Location, rows: dict[int, Row], texts: dict[str, list[str]]) -> Iterator[FileItem]:
    files = find_files(table.parent, {row["path"] for row in rows.values()} - {""})
    for line, row in rows.items():
        own_texts = {name: [row[column] for column in own if row[column]] for name, own in texts.items()}
        if row["path"]:
            yield FileItem(*files[row["path"]], texts=own_texts)
        else:
            yield TextItem(table.with_name(key := f"{table.stem}, line {line}"), Stamp(0, ""), key, texts=own_texts)


def _text_columns(table: Location, header: list[str], named: Columns) -> dict[str, list[str]]:
    """By modality."""
    texts = {name: list(map(str.lower, own)) for name, own in named.texts_among(header).items()}
    for column in {column for own in texts.values() for column in own} - set(header):
        raise GatepoolError(f"{table}: {unknown('column', column, header)}")
    return texts


def _label_columns(table: Location, header: list[str], named: Columns, texts: Collection[str]) -> list[str]:
    """Or those of the targets."""
    columns = [name.strip().lower() for name in named.targets or named.labels]
    may_have_none = CAPTION in texts or set(header) <= {"path", "split", "group", "", *texts}
    if not columns and ("label" in header or not may_have_none):
        columns = [next((name for name in _LABEL_COLUMNS if name in header), "label")]
    for column in columns:
        if column not in header:
            raise GatepoolError(f"{table}: {unknown('column', column, header)} (name the labels with --labels)")
    return columns


def _merge(first: FileItem, later: FileItem) -> None:
    """A file may have a row for each of its labels or captions. Two people may well write the same caption."""
    labels = list(dict.fromkeys(map(str, [*(first.labels or []), *(later.labels or [])])))
    adds_label = len(labels) > len(first.labels or [])
    first.labels = labels or first.labels
    first.repeats += not adds_label and not later.texts.get(CAPTION)
    for name, texts in later.texts.items():
        repeats = name == CAPTION and not adds_label
        first.texts[name] += [text for text in texts if repeats or text not in first.texts[name]]


def _read(table: Location, named: Columns) -> tuple[list[str], dict[int, Row]]:
    numbered = read_rows(table, lambda cells: "path" in map(str.lower, cells))
    if not numbered and (numbered := read_rows(table, lambda cells: any(map(_PATH_COLUMN.fullmatch, cells)))):
        numbered = _with_path_column(numbered)
    if not numbered:
        # Text may be all that there is, but then no column may name a file: that would be a misspelt `path`.
        texts = [name.lower() for name in named.text or ["text"]]
        numbered = read_rows(table, lambda cells: texts[0] in map(str.lower, cells))
        if files := sorted(name for name in _file_columns(numbered) if name.lower() not in texts):
            raise GatepoolError(f"{table}: found no column named 'path', though {files[0]!r} holds files")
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
        if "\0" in rows[line]["path"]:
            raise GatepoolError(f"{table}, line {line}: the path holds a NUL character")
    if not rows:
        raise GatepoolError(f"{table}: there are no rows under the header")
    return header, rows


def _file_columns(numbered: Rows) -> set[str]:
    """Those in which most cells name a file."""
    lead: Counter[str] = Counter()
    for _, row in numbered[1:]:
        for name, cell in zip(numbered[0][1], row, strict=False):
            lead[name] += 1 if cell[cell.rfind(".") :].lower() in SUFFIXES else -bool(cell)
    return set(+lead)


def _with_path_column(numbered: Rows) -> Rows:
    """Of the columns with a name such as `file` or `video`, the only one that holds files becomes `path`."""
    (line, header), *rows = numbered
    names = list(filter(_PATH_COLUMN.fullmatch, _file_columns(numbered)))
    return [(line, ["path" if name in names else name for name in header]), *rows] if len(names) == 1 else []


def _refuse_segments(table: Location, rows: dict[int, Row], others: Collection[str]) -> None:
    columns = [name for name in next(iter(rows.values())) if _TIME_COLUMN.fullmatch(name) and name not in others]
    rows = {line: row for line, row in rows.items() if row["path"]}
    spans: dict[str, list[str]] = {}
    for line, row in rows.items() if columns else ():
        span = [row[column] for column in columns]
        if spans.setdefault(row["path"], span) != span:
            raise GatepoolError(f"{table}, line {line}: a second part of {row['path']}; cut the parts into files first")
    if columns and rows:
        log.warning("taking whole files, whatever %s say", some(map(repr, columns)))
