"""The rows of a text table or of a workbook."""

import csv
import io
from collections.abc import Callable, Iterator
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from gatepool.data.media.limits import MOST_TEXT_BYTES
from gatepool.errors import GatepoolError, some
from gatepool.files import read_text
from gatepool.storage import Location, local_copy

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
_MOST_TITLE_ROWS = 20

Rows = list[tuple[int, list[str]]]


def read_rows(path: Location, starts_table: Callable[[list[str]], bool]) -> Rows:
    """Line numbers and trimmed cells, from the first row that `starts_table` accepts; [] if there is none.

    The delimiter or the sheet is whichever one reveals that row. Blank rows are dropped.
    """
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        return _sheet_rows(path, starts_table)
    csv.field_size_limit(max(csv.field_size_limit(), MOST_TEXT_BYTES))
    lines = io.StringIO(read_text(path)).readlines()
    try:
        for skipped, line in enumerate(lines[:_MOST_TITLE_ROWS]):
            for delimiter in ",\t;|":
                if starts_table(_trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))):
                    return list(_numbered_rows(path, lines, skipped, delimiter))
    except csv.Error as error:
        raise GatepoolError(f"{path}: {error}") from None
    return []


def _sheet_rows(path: Location, starts_table: Callable[[list[str]], bool]) -> Rows:
    tables = {}
    try:
        with local_copy(path) as copy, CalamineWorkbook.from_path(copy) as book:
            for name in book.sheet_names:
                cells = _cells(book, name, has_merges=path.suffix.lower() != ".ods")
                rows = [(line, own) for line, row in enumerate(cells, 1) if (own := _trimmed(list(map(_shown, row))))]
                if starts := [place for place, (_, own) in enumerate(rows[:_MOST_TITLE_ROWS]) if starts_table(own)]:
                    tables[name] = rows[starts[0] :]
    except CalamineError as error:
        raise GatepoolError(f"{path}: cannot be read as a workbook: {error}") from None
    if len(tables) > 1:
        raise GatepoolError(f"{path} has a table on each of the sheets {some(map(repr, tables))}: keep one")
    return next(iter(tables.values()), [])


def _cells(book: CalamineWorkbook, name: str, *, has_merges: bool) -> list[list[Any]]:
    """A cell that is merged over several rows holds for each of them."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
    cells = sheet.to_python(skip_empty_area=False)
    for (top, column), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in cells[top + 1 : bottom + 1]:
            row[column : column + 1] = cells[top][column : column + 1]
    return cells


def _shown(cell: object) -> str:
    """A workbook stores every number as a float."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _numbered_rows(path: Location, lines: list[str], skipped: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # An unclosed quote swallows the rest of the file, and so also the blank line added here.
    rows = csv.reader([*lines[skipped:], "\n"], delimiter=delimiter, skipinitialspace=True)
    first_line = skipped + 1
    for cells in rows:
        if cells and skipped + rows.line_num > len(lines):
            raise GatepoolError(f"{path}, line {first_line}: a quote is never closed")
        if len(spanned := lines[first_line - 1 : skipped + rows.line_num]) > 1 and not _is_quoted(spanned, delimiter):
            raise GatepoolError(
                f"{path}, line {first_line}: a stray quote would join {len(spanned)} lines into one row"
            )
        if cells := _trimmed(cells):
            yield first_line, cells
        first_line = skipped + rows.line_num + 1


def _is_quoted(lines: list[str], delimiter: str) -> bool:
    """Whether each closing quote ends its cell."""
    try:
        return bool(list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)))
    except csv.Error:
        return False


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
