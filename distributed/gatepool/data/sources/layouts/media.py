from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import PurePosixPath

from gatepool.data.sources.item import SUFFIXES, FileItem
from gatepool.data.sources.layouts.regions import Regions, is_bottom_up, list_regions
from gatepool.errors import GatepoolError, some
from gatepool.storage import MISSING, Location, stamp, walk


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

    @cached_property
    def _suffixes_and_folders(self) -> set[str]:
        return {each for alike in self._by_stem.values() for item in alike for each in _suffix_and_folder(item.path)}

    def find(self, name: str, number: object = None) -> FileItem | None:
        """`name` is the key, and regions go by the picture's `number`.

        A file may lie in another folder or be of another type, but only if none is in that folder or of that type.
        Otherwise a missing picture would be replaced by a namesake, such as its mask.
        """
        path = PurePosixPath(name.replace("\\", "/"))
        suffix, folder = path.suffix.lower() if path.suffix.lower() in SUFFIXES else "", f"{path.parent.name}/"
        wanted = {suffix, folder} & self._suffixes_and_folders
        by_number = [item for item in self._by_stem.get(str(number), []) if isinstance(item, Regions)]
        alike = self._by_stem.get(path.stem if suffix else path.name, by_number)
        exact = [item for item in alike if isinstance(item, Regions) or wanted <= _suffix_and_folder(item.path)]
        exact = [item for item in exact if item.path.parts[-len(path.parts) :] == path.parts] or exact
        if len({(item.path, item.size) for item in exact}) > 1:
            raise GatepoolError(f"{name} could be {some(item.path for item in exact)}: name its folder with --media")
        return replace(exact[0], key=str(path)) if exact else None

    def item(self, name: str, number: object = None) -> FileItem:
        if not self._by_stem:
            raise GatepoolError(f"found no pictures, videos or regions in {self.root}: name their folder with --media")
        return self.find(name, number) or FileItem(self.root / name, MISSING, name)


def _suffix_and_folder(path: Location) -> set[str]:
    return {path.suffix.lower(), f"{path.parent.name}/"}
