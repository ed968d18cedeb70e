import csv
import io
from collections.abc import Callable
from pathlib import Path

from gatepool.errors import GatepoolError
from gatepool.files import read_text

_MOST_TITLE_ROWS = 20


def read_rows(path: Path, starts_table: Callable[[list[str]], bool]) -> list[tuple[int, list[str]]]:
    """Line numbers and trimmed cells, from the first row that `starts_table` accepts; [] if there is none.

    The delimiter is whichever one reveals that row. Blank rows are dropped.
    """
    lines = io.StringIO(read_text(path)).readlines()
    for skipped, line in enumerate(lines[:_MOST_TITLE_ROWS]):
        for delimiter in ",\t;|":
            rows = csv.reader(lines[skipped:], delimiter=delimiter, skipinitialspace=True)
            try:
                first = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
                if first and starts_table(_trimmed(first)):
                    numbered = [(skipped + rows.line_num, _trimmed(cells)) for cells in rows]
                    return [(number, cells) for number, cells in numbered if cells]
            except csv.Error as error:
                raise GatepoolError(f"{path}, line {skipped + max(1, rows.line_num)}: {error}") from None
    return []


def _trimmed(cells: list[str]) -> list[str]:
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
