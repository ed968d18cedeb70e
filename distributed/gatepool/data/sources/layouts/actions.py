"""The split lists of UCF101 and HMDB51. Each has three folds, which divide the same videos differently."""

import logging
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from gatepool.data.sources.layouts.captions import Entry
from gatepool.data.sources.layouts.media import Media
from gatepool.errors import GatepoolError
from gatepool.files import read_text
from gatepool.storage import Location, names_in

log = logging.getLogger(__name__)

LIST_FOLDERS = ("ucfTrainTestlist", "testTrainMulti_7030_splits")
_LIST = re.compile(r"(?:(?P<split>train|test)list0|(?P<label>[^.].*)_test_split)(?P<fold>\d)\.txt", re.IGNORECASE)
_HMDB_SPLITS = {"1": "train", "2": "test", "0": None}


def is_action_list(name: str) -> bool:
    return bool(_LIST.fullmatch(name))


def read_action_lists(path: Location, media: Media) -> list[Entry]:
    """Every list beside this one that is of the same fold."""
    lists = {match.string: match for match in map(_LIST.fullmatch, names_in(path.parent)) if match}
    fold = lists[path.name]["fold"]
    log.info("reading the lists of fold %s", fold)
    entries: dict[tuple[str, PurePosixPath], Entry] = {}
    for file, kind in lists.items():
        for split, name in _listed(path.parent / file, kind) if kind["fold"] == fold else ():
            item, label = media.item(str(name)), name.parent.name
            # Clips that were cut from one recording are held out together.
            recording = re.sub(rf"_c\d+$|_{re.escape(label)}_[a-z]_[cn]m_.*", "", name.stem)
            item.labels, item.group = [label], recording
            item.repeats = int((split, name) in entries)
            entries[split, name] = split, item
    return list(entries.values())


def _listed(path: Location, kind: re.Match[str]) -> Iterator[tuple[str, PurePosixPath]]:
    for number, line in enumerate(map(str.strip, read_text(path).split("\n")), 1):
        if not (match := re.fullmatch(r"(.+?)(?:\s+(\d+))?", line)):
            continue
        name = PurePosixPath(kind["label"] or "", match[1].replace("\\", "/"))
        if len(name.parts) != 2 or (kind["label"] and match[2] not in _HMDB_SPLITS):
            expected = "a file's name and 0, 1 or 2" if kind["label"] else "CLASS/FILE"
            raise GatepoolError(f"{path}, line {number}: expected {expected}")
        if split := _HMDB_SPLITS[match[2]] if kind["label"] else kind["split"].lower():
            yield split, name
