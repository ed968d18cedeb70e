from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath

from gatepool.data.sources.item import SUFFIXES, FileItem
from gatepool.data.sources.layouts.regions import is_bottom_up, list_regions
from gatepool.errors import GatepoolError, some
from gatepool.storage import Location, Stamp, stamp, walk


class Media:
    """The files that a layout names, anywhere below a folder, or their regions in bottom-up TSVs."""

    def __init__(self, root: Location) -> None:
        self.root = root

    @cached_property
    def _by_stem(self) -> dict[str, list[FileItem]]:
        files = {self.root: file} if (file := stamp(self.root)) else walk(self.root)
        tables = [path for path in files if path.suffix.lower() == ".tsv" or ".tsv." in path.name]
        items = [item for path in tables if is_bottom_up(path) for item in list_regions(path)] or [
            FileItem(path, file, path.stem) for path, file in files.items() if path.suffix.lower() in SUFFIXES
        ]
        found = defaultdict(list)
        for item in items:
            found[item.key].append(item)
        return found

    def find(self, name: str, *other_names: object) -> FileItem | None:
        """`name` is the key, and may hold folders. Other names, such as an id, are tried in turn."""
        path = PurePosixPath(name.replace("\\", "/"))
        stems = [path.stem if path.suffix.lower() in SUFFIXES else path.name, *map(str, other_names)]
        alike = next((self._by_stem[stem] for stem in stems if stem in self._by_stem), [])
        exact = [item for item in alike if item.path.parts[-len(path.parts) :] == path.parts] or alike
        if len({(item.path, item.size) for item in exact}) > 1:
            raise GatepoolError(f"{name} could be {some(item.path for item in exact)}: name its folder with --media")
        return replace(exact[0], key=path.name) if exact else None

    def item(self, name: str, *other_names: object) -> FileItem:
        """One that is missing fails when it is read, so that `pack` lists it and --skip-bad leaves it out."""
        if not self._by_stem:
            raise GatepoolError(f"found no pictures, videos or regions in {self.root}: name their folder with --media")
        return self.find(name, *other_names) or FileItem(self.root / name, Stamp(0, ""), PurePosixPath(name).name)
