"""Labels to class ids. An id, once given, never changes."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
from numpy.typing import NDArray

from gatepool.data.sources.delimited import read_rows
from gatepool.errors import GatepoolError, some
from gatepool.files import read_text
from gatepool.schema import Classes
from gatepool.storage import Location

MAX_CLASSES = 100_000
_ID_COLUMN = re.compile(r"(\w+[_ ])?(id|index)", re.IGNORECASE)
_NAME_COLUMN = re.compile(r"(\w+[_ ])?name|label|class", re.IGNORECASE)


def clean_label(text: str) -> str:
    return unicodedata.normalize("NFC", " ".join(text.split()))


def label_number(label: str) -> int | None:
    """The whole number that a label spells. Spreadsheets write 3 as 3.0 in a column that has blanks."""
    match = re.fullmatch(r"([0-9]{1,30})(\.0+)?", label)
    return int(match[1]) if match else None


def check_not_flags(labels: Collection[object]) -> None:
    if len(labels) > 2 and set(map(str, labels)) <= {"0", "1"}:
        raise ValueError("the labels look like a vector of flags; list the numbers of the classes instead")


def usual_spellings(classes: Classes, labels: Iterable[str]) -> dict[str, str]:
    """`Cat` and `cat` are the class that there is already, or else the commoner. `A` and `a` may well be two."""
    counts, known = Counter(labels), set(classes.names)
    usual = {
        name.casefold(): name for name in reversed([*classes.names, *sorted(counts, key=lambda n: (-counts[n], n))])
    }
    return {label: label if label in known or len(label) <= 2 else usual[label.casefold()] for label in counts}


def assign_ids(classes: Classes, labels: Collection[str]) -> tuple[Classes, dict[str, int]]:
    """The class list grown to cover `labels`, and each label's id."""
    ids = {name: number for number, name in reversed(list(enumerate(classes.names)))}
    new = sorted(set(labels) - ids.keys())
    if not new:
        return classes, ids
    numbers = {label: number for label in labels if (number := label_number(label)) is not None}
    if len(numbers) == len(labels) and (classes.numeric or classes.fixed or not classes.names):
        return numbered(classes, max(numbers.values())), numbers
    if classes.fixed:
        raise GatepoolError(f"labels that are not in the class file: {some(map(repr, new))}")
    if classes.numeric:
        words = [repr(label) for label in new if label not in numbers]
        raise GatepoolError(f"the dataset's labels are numbers, but these are not: {some(words)}")
    _check_size(len(classes.names) + len(new))
    ids |= {label: number for number, label in enumerate(new, len(classes.names))}
    return Classes(names=classes.names + new), ids


def numbered(classes: Classes, highest: int) -> Classes:
    """The class list grown to hold the id `highest`."""
    if classes.names and not (classes.numeric or classes.fixed):
        raise GatepoolError("the dataset's labels are names, but these labels are class numbers")
    if classes.fixed and highest >= len(classes.names):
        raise GatepoolError(f"label {highest} is not in the class file, which ends at {len(classes.names) - 1}")
    _check_size(highest + 1)
    added = [str(number) for number in range(len(classes.names), highest + 1)]
    return Classes(names=classes.names + added, numeric=True, fixed=classes.fixed)


def translation(source: Classes, target: Classes) -> NDArray[np.int64]:
    """`target`'s id for each class of `source`; an id past its end for a class that it lacks."""
    own = np.arange(len(source.names))
    shared = min(len(source.names), len(target.names))
    if source.names[:shared] == target.names[:shared]:
        return own
    unnamed = [side for side in (source, target) if side.numeric and not side.fixed]
    if unnamed and all(side.numeric or side.fixed for side in (source, target)):
        return own
    ids = {name: number for number, name in enumerate(target.names)}
    return np.array([ids.get(name, len(target.names) + number) for number, name in enumerate(source.names)])


def read_class_file(path: Location) -> Classes:
    """A table with id and name columns, or a class on each line: its name, or its id and then its name."""
    entries = _table_entries(path) or _line_entries(path)
    by_id = {number: clean_label(name) for text, name in entries if (number := label_number(text)) is not None}
    if not entries or len(by_id) < len(entries):
        raise GatepoolError(f"{path}: give a name on each line, or a distinct whole number and a name")
    _check_size(max(by_id) + 1)
    return Classes(names=[by_id.get(number) or str(number) for number in range(max(by_id) + 1)], fixed=True)


def _table_entries(path: Location) -> list[tuple[str, str]]:
    def columns(header: list[str]) -> list[int]:
        found = ([n for n, cell in enumerate(header) if kind.fullmatch(cell)] for kind in (_ID_COLUMN, _NAME_COLUMN))
        return [places[0] for places in found if places]

    rows = [cells for _, cells in read_rows(path, lambda cells: len(columns(cells)) == 2)]
    if not rows:
        return []
    number, name = columns(rows[0])
    return [(cells[number], cells[name]) for cells in (row + [""] * len(rows[0]) for row in rows[1:])]


def _line_entries(path: Location) -> list[tuple[str, str]]:
    lines = [name for line in read_text(path).splitlines() if (name := line.strip(',;\t "'))]
    if lines and path.suffix.lower() != ".txt" and _NAME_COLUMN.fullmatch(lines[0]):
        del lines[0]
    numbered_lines = [match for line in lines if (match := re.fullmatch(r'([0-9]+)[,;\t "]+(.+)', line))]
    if len(numbered_lines) == len(lines):
        return [(match[1], match[2]) for match in numbered_lines]
    if repeated := [name for name, count in Counter(lines).items() if count > 1]:
        raise GatepoolError(f"{path}: {repeated[0]!r} is listed twice")
    return [(str(number), name) for number, name in enumerate(lines)]


def _check_size(count: int) -> None:
    if count > MAX_CLASSES:
        raise GatepoolError(
            f"the labels make {count:,} classes, past the limit of {MAX_CLASSES:,}; "
            "if they are codes and not class numbers, list them in a --classes file"
        )
