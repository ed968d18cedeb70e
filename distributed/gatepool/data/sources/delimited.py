import csv
import io
from collections.abc import Callable, Iterator

from gatepool.errors import GatepoolError
from gatepool.files import read_text
from gatepool.storage import Location

_MOST_TITLE_ROWS = 20


def read_rows(path: Location, starts_table: Callable[[list[str]], bool]) -> list[tuple[int, list[str]]]:
    """Line numbers and trimmed cells, from the first row that `starts_table` accepts; [] if there is none.

    The delimiter is whichever one reveals that row. Blank rows are dropped.
    """
    lines = io.StringIO(read_text(path)).readlines()
    try:
        for skipped, line in enumerate(lines[:_MOST_TITLE_ROWS]):
            for delimiter in ",\t;|":
                if starts_table(_trimmed(next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))):
                    return list(_numbered_rows(path, lines, skipped, delimiter))
    except csv.Error as error:
        raise GatepoolError(f"{path}: {error}") from None
    return []


def _numbered_rows(path: Location, lines: list[str], skipped: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    # An unclosed quote swallows the rest of the file, and so also the blank line added here.
    rows = csv.reader([*lines[skipped:], "\n"], delimiter=delimiter, skipinitialspace=True)
    first_line = skipped + 1
    for cells in rows:
        if cells and skipped + rows.line_num > len(lines):
            raise GatepoolError(f"{path}, line {first_line}: a quote is never closed")
        if cells := _trimmed(cells):
            yield first_line, cells
        first_line = skipped + rows.line_num + 1


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
