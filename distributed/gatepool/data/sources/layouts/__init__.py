"""Public datasets as their makers lay them out."""

import re
from collections.abc import Callable, Collection
from fnmatch import fnmatchcase

from gatepool.data.sources.item import FileItem
from gatepool.data.sources.layouts.actions import LIST_FOLDERS, is_action_list, read_action_lists
from gatepool.data.sources.layouts.captions import Entry, read_flickr, read_json, read_msvd
from gatepool.data.sources.layouts.media import Media
from gatepool.data.sources.layouts.precomputed import read_paddlemm, read_scan
from gatepool.data.sources.layouts.regions import is_bottom_up, list_regions
from gatepool.data.splits import split_name
from gatepool.errors import GatepoolError, some
from gatepool.storage import Location, names_in, read_range, stamp

Splits = dict[str, list[FileItem]]
_FLICKR = ("*.token", "*.token.txt")
_HEAD_BYTES = 4096


def read_layout(source: Location, split: str | None, media: Location | None) -> Splits | None:
    """None if `source` is no layout that is known here."""
    found = _read_file(source, media) if stamp(source) else _read_folder(source, media)
    if found is None:
        return None
    if not found:
        raise GatepoolError(f"{source} lists no samples")
    if split and len(named := {name for name, _ in found}) > 1:
        raise GatepoolError(f"{source} names the splits {some(sorted(map(str, named)))}, so leave out --split")
    splits: Splits = {}
    for name, item in found:
        splits.setdefault(split_name(split or name or "train"), []).append(item)
    return splits


def _read_file(path: Location, media: Location | None) -> list[Entry] | None:
    if path.suffix.lower() == ".tsv" and is_bottom_up(path):
        return [(None, item) for item in list_regions(path)]
    read: Callable[[Location, Media], list[Entry]]
    if path.suffix.lower() == ".json":
        read = read_json
    elif _matching([path.name], *_FLICKR):
        read = read_flickr
    elif is_action_list(path.name):
        read = read_action_lists
    elif (
        path.suffix.lower() == ".csv"
        and b"videoid" in (head := _head(path))
        and b"description" in head
        and b"path" not in head.partition(b"\n")[0]
    ):
        read = read_msvd
    else:
        return None
    lies_apart = path.parent.name in ("annotations", *LIST_FOLDERS)
    return read(path, Media(media or (path.parent.parent if lies_apart else path.parent)))


def _read_folder(folder: Location, media: Location | None) -> list[Entry] | None:
    names = names_in(folder)
    if _matching(names, "*_ims.npy") and _matching(names, "*_caps.txt"):
        return read_scan(folder)
    if {"dataset_coco.json", "img_feat.npy"} <= set(names) and media is None:
        return read_paddlemm(folder)
    for place in (folder, *(folder / name for name in LIST_FOLDERS if name in names)):
        if lists := list(filter(is_action_list, names_in(place))):
            return _read_file(place / lists[0], media)
    karpathy = [
        name
        for name in _matching(names, "dataset_*.json")
        if re.search(rb'"(sentences|sentids|imgid)"', _head(folder / name))
    ]
    files = [folder / name for name in karpathy or _matching(names, *_FLICKR)]
    if not files:
        annotations = names_in(folder / "annotations")
        coco = _matching(annotations, "captions_*.json") or _matching(annotations, "instances_*.json")
        if len({year for name in coco for year in re.findall(r"\d{4}", name)}) > 1:
            raise GatepoolError(f"one year's val is another's train, so pack the files of one year: {some(coco, 4)}")
        return [entry for name in coco for entry in _read_file(folder / "annotations" / name, media) or ()] or None
    # Flickr8k also has its captions as lemmas.
    if len(files := [file for file in files if "lemma" not in file.name]) != 1:
        raise GatepoolError(f"{folder} holds several layouts: pack one of {some(files)}")
    return _read_file(files[0], media)


def _matching(names: Collection[str], *patterns: str) -> list[str]:
    return [name for name in names if any(fnmatchcase(name.lower(), pattern) for pattern in patterns)]


def _head(path: Location) -> bytes:
    file = stamp(path)
    return read_range(path, 0, min(_HEAD_BYTES, file.size)).lower() if file else b""
