"""A folder for each class: ROOT/CLASS/file, or ROOT/SPLIT/CLASS/file."""

import logging
from pathlib import PurePosixPath

from gatepool.data.classes import clean_label
from gatepool.data.sources.delimited import TABLE_SUFFIXES
from gatepool.data.sources.item import SUFFIXES, FileItem
from gatepool.data.splits import split_name, usual_split
from gatepool.errors import GatepoolError, some
from gatepool.storage import Location, Stamp

log = logging.getLogger(__name__)


def read_class_folders(root: Location, files: dict[Location, Stamp], split: str | None) -> dict[str, list[FileItem]]:
    below = {PurePosixPath(*path.parts[len(root.parts) :]): path for path in files}
    media = [path for path in below if path.suffix.lower() in SUFFIXES]
    tables = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES]
    hint = f"; to use a table, pack {tables[0]}" if tables else ""
    if not media:
        raise GatepoolError(f"{root}: found no videos, images, sounds, arrays or TFRecords{hint}")
    tops = {path.parts[0] for path in media}
    # A folder called `train` with files directly in it may well hold trains.
    flat = {path.parts[0] for path in media if len(path.parts) < 3}
    has_splits = all(map(usual_split, tops)) or any(map(usual_split, tops - flat))
    inner = {path.parts[1] for path in media if len(path.parts) > 2}
    if not has_splits and any(usual_split(name) == "train" for name in inner):
        raise GatepoolError(f"{root}: the split folders must be outermost, as in train/CLASS/file{hint}")
    if has_splits and split:
        raise GatepoolError(f"{root} has a folder for each split, so leave out --split")

    splits: dict[str, list[FileItem]] = {}
    for path in media:
        folders = path.parent.parts[has_splits:]
        name = (split_name(path.parts[0]) if has_splits else split) or "train"
        if not folders and name == "train":
            raise GatepoolError(f"{below[path]} is in no class folder{hint}")
        labels = [clean_label(folders[0])] if folders else None
        splits.setdefault(name, []).append(FileItem(below[path], files[below[path]], path.as_posix(), labels))
    classes = {label for item in splits.get("train", []) for label in item.labels or []}
    if len(classes) == 1:
        raise GatepoolError(f"{root}: every training file is in the one class folder {classes.pop()!r}{hint}")
    if others := [path for path in below if path.suffix.lower() not in SUFFIXES]:
        log.warning("left out files of other types: %s%s", some(others), hint)
    return splits
