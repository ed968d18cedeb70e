"""The cells of a table's label columns to each row's labels."""

import json
import re

from gatepool.data.classes import clean_label, label_number
from gatepool.errors import GatepoolError
from gatepool.storage import Location

_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no", ""), False)

Row = dict[str, str]


def row_labels(
    table: Location, rows: dict[int, Row], columns: list[str], separator: str | None
) -> list[list[str] | None]:
    """None is an unlabelled row; [] is one to which no class applies."""
    cells = {row[column] for row in rows.values() for column in columns}
    if not any(cells):
        return [None] * len(rows)
    if len(columns) > 1 and _are_flags(table, rows, columns):
        return [[column for column in columns if _FLAGS[row[column].lower()]] for row in rows.values()]
    if separator is None:
        _refuse_lists(table, cells)
    separate = _are_separate(columns)

    def named(column: str, label: str) -> str:
        return f"{column}={label}" if separate and (label.lower() in _FLAGS or label[0].isdigit()) else label

    found = [[named(c, label) for c in columns for label in _split(row[c], separator)] for row in rows.values()]
    return [list(dict.fromkeys(labels)) if labels or separator else None for labels in found]


def row_slots(table: Location, rows: dict[int, Row], columns: list[str]) -> list[list[str]]:
    """Where the columns are the parts of a sentence, each row's cells as JSON. Labels would not say whose is whose."""
    if not _are_separate(columns) or _are_flags(table, rows, columns):
        return [[] for _ in rows]
    cells = ({column: clean_label(row[column]) for column in columns} for row in rows.values())
    return [[json.dumps(own, ensure_ascii=False)] * any(own.values()) for own in cells]


def _are_separate(columns: list[str]) -> bool:
    """`tag1` and `tag2` draw on one list of classes, but verb 1 is not noun 1."""
    return len({column.rstrip("0123456789") for column in columns}) > 1


def _are_flags(table: Location, rows: dict[int, Row], columns: list[str]) -> bool:
    others = [(line, row[c]) for line, row in rows.items() for c in columns if row[c].lower() not in _FLAGS]
    flags = sum(bool(row[column]) for row in rows.values() for column in columns) - len(others)
    if others and flags > 4 * len(others) and not any(label_number(cell) for _, cell in others):
        raise GatepoolError(f"{table}, line {others[0][0]}: {others[0][1]!r} stands among flags; write 0 or 1")
    return not others


def _split(cell: str, separator: str | None) -> list[str]:
    if not separator:
        parts = [cell]
    elif cell.startswith("[") and cell.endswith("]"):  # A list as Python or JSON prints it.
        parts = [part.strip(" '\",") for part in cell[1:-1].split(separator)]
    else:
        parts = cell.split(None if separator == " " else separator)
    return [label for label in map(clean_label, parts) if label]


def _refuse_lists(table: Location, cells: set[str]) -> None:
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
