"""The files that a table names, though it was written on another system."""

import os
import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import quote

from gatepool.storage import MISSING, Location, Stamp, is_web, locate, names_in, stamps


class Found(NamedTuple):
    path: Location
    stamp: Stamp
    key: str
    """The path as a clean table would have it."""


def find_files(folder: Location, cells: Collection[str]) -> dict[str, Found]:
    """By cell. One that names no file has the stamp MISSING."""
    names = {cell: cell if "://" in cell else os.path.normpath(cell.replace("\\", "/")) for cell in cells}
    found = _present(folder, names, respell := _respeller(folder))
    paths = {cell: PureWindowsPath(name) for cell, name in names.items() if "://" not in name}
    foreign = {cell: path.parts for cell, path in paths.items() if path.root}
    # Another machine's paths all lose the same first folders, so that a lost file is not taken for a namesake.
    for lost in range(1, max(map(len, foreign.values()), default=0)):
        tails = {cell: "/".join(parts[lost:]) for cell, parts in foreign.items()}
        if not found.keys().isdisjoint(foreign) or len(set(tails.values())) < len(set(foreign.values())):
            break
        found |= _present(folder, tails, respell)
    return {cell: found.get(cell) or Found(_beside(folder, name), MISSING, name) for cell, name in names.items()}


def _present(folder: Location, names: dict[str, str], respell: Callable[[str], str]) -> dict[str, Found]:
    found: dict[str, Found] = {}
    for spell in (str, respell):
        spelt = {cell: spell(name) for cell, name in names.items() if cell not in found}
        paths = {cell: _beside(folder, name) for cell, name in spelt.items()}
        present = stamps(paths.values())
        found |= {
            cell: Found(path, present[path], unicodedata.normalize("NFC", spelt[cell]))
            for cell, path in paths.items()
            if path in present
        }
    return found


def _respeller(folder: Location) -> Callable[[str], str]:
    """To the one file that differs only as Windows and macOS allow: in letter case, or in how accents are stored."""

    @cache
    def spellings(parent: str) -> dict[str, list[str]]:
        alike = defaultdict(list)
        for name in names_in(_beside(folder, parent or ".")):
            alike[_folded(name)].append(name)
        return alike

    def respell(name: str) -> str:
        parent, last = posixpath.split(name)
        if "://" in name or not last:
            return name
        alike = spellings(parent := respell(parent)).get(_folded(last), [])
        return posixpath.join(parent, alike[0] if len(alike) == 1 else last)

    return respell


def _folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _beside(folder: Location, name: str) -> Location:
    if "://" in name or name.startswith("/"):
        return locate(name)
    if isinstance(folder, Path):
        return folder / name
    scheme, _, base = str(folder).partition("://")
    return locate(f"{scheme}://{posixpath.normpath(f'{base}/{quote(name) if is_web(folder) else name}')}")
