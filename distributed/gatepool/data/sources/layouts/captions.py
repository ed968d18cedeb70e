"""COCO's and Karpathy's JSON, Flickr's token files and MSVD's CSV."""

import json
import logging
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from gatepool.data.classes import clean_label, label_number
from gatepool.data.sources.delimited import read_rows
from gatepool.data.sources.item import FileItem
from gatepool.data.sources.layouts.media import Media
from gatepool.data.splits import usual_split
from gatepool.errors import GatepoolError, some
from gatepool.files import read_text
from gatepool.schema import CAPTION
from gatepool.storage import Location, names_in, stamp

log = logging.getLogger(__name__)

Entry = tuple[str | None, FileItem]
"""An item, and the split that its layout gives it."""

_MSVD_COLUMNS = ("videoid", "start", "end", "language", "description")
_MSVD_LAST_TRAIN, _MSVD_LAST_VAL = 1200, 1300


@contextmanager
def json_document(path: Location) -> Iterator[Any]:
    try:
        yield json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise GatepoolError(f"{path}, line {error.lineno}: bad JSON: {error.msg}") from None
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise GatepoolError(f"{path} is neither COCO's JSON nor Karpathy's: {cause}") from None


def read_json(path: Location, media: Media) -> list[Entry]:
    with json_document(path) as document:
        if "annotations" in document or "sentences" not in document["images"][0]:
            return _coco(path, document, media)
        return [karpathy_entry(image, media.item(_place(image), image.get("cocoid"))) for image in document["images"]]


def karpathy_entry(image: dict[str, Any], item: FileItem) -> Entry:
    item.texts = {CAPTION: [each.get("raw") or " ".join(each["tokens"]) for each in image["sentences"]]}
    return "train" if image["split"] == "restval" else image["split"], item


def _place(image: dict[str, Any]) -> str:
    return "/".join(filter(None, [image.get("filepath"), image["filename"]]))


def _coco(path: Location, document: Any, media: Media) -> list[Entry]:
    """Captions and instances are two files side by side, and either brings the other."""
    items = {image["id"]: media.item(image["file_name"], image["id"]) for image in document["images"]}
    for item in items.values():
        item.texts = {CAPTION: []}
    if stray := [each["image_id"] for each in document.get("annotations", ()) if each["image_id"] not in items]:
        raise GatepoolError(f"{path} annotates the image {stray[0]!r}, which it does not list")
    _annotate(items, document)
    kind, _, rest = path.name.partition("_")
    other = {"captions": "instances", "instances": "captions"}.get(kind)
    if other and stamp(beside := path.with_name(f"{other}_{rest}")):
        with json_document(beside) as second:
            _annotate(items, second)
    split = next(filter(None, map(usual_split, re.findall(r"[a-zA-Z]+", path.stem))), None)
    return [(split, item) for item in items.values()]


def _annotate(items: dict[Any, FileItem], document: Any) -> None:
    names = {each["id"]: clean_label(each["name"]) for each in document.get("categories", ())}
    labels = defaultdict(set)
    for each in document.get("annotations", ()):
        if "caption" not in each:
            labels[each["image_id"]].add(names[each["category_id"]])
        elif each["image_id"] in items:
            items[each["image_id"]].texts[CAPTION].append(each["caption"].strip())
    for image in document["images"] if labels else ():
        if image["id"] in items:
            items[image["id"]].labels = sorted(labels[image["id"]])


def read_flickr(path: Location, media: Media) -> list[Entry]:
    captions = defaultdict(list)
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if match := re.fullmatch(r"\s*(.+?)#\d+\s(.*)", line):
            captions[match[1]].append(match[2])
        elif line.strip():
            raise GatepoolError(f"{path}, line {number}: expected NAME#NUMBER, a tab and a caption")
    by_stem = {name.rpartition(".")[0]: name for name in captions}

    listed: dict[str, str | None] = {}
    for file in names_in(path.parent):
        match = re.fullmatch(r"(?:.*[._])?([a-z]+?)(?:images)?\.txt", file.lower())
        if not (split := match and usual_split(match[1])):
            continue
        for line in filter(None, map(str.strip, read_text(path.parent / file).split("\n"))):
            if (name := by_stem.get(line, line)) not in captions:
                raise GatepoolError(f"{path.parent / file} lists {line}, which has no caption in {path.name}")
            if listed.setdefault(name, split) != split:
                raise GatepoolError(f"{path.parent}: {line} is listed for both {listed[name]} and {split}")
    if "train" not in listed.values():
        listed = dict.fromkeys(captions, "train" if listed else None) | listed
    elif unlisted := len(captions) - len(listed):
        log.warning("leaving out %d images that are in no split's list", unlisted)
    return [(split, _captioned(media.item(name), captions[name])) for name, split in listed.items()]


def read_msvd(path: Location, media: Media) -> list[Entry]:
    """The English rows. `youtube_mapping.txt` beside the file gives the usual splits."""
    rows = read_rows(path, lambda cells: set(_MSVD_COLUMNS) <= set(map(str.lower, cells)))
    if not rows:
        raise GatepoolError(f"{path}: MSVD's header has VideoID, Start, End, Language and Description")
    header, captions = [name.lower() for name in rows[0][1]], defaultdict(list)
    for line, cells in rows[1:]:
        video, start, end, language, text = ((cells + [""] * len(header))[header.index(name)] for name in _MSVD_COLUMNS)
        if language.lower() == "english" and text:
            if not video or None in map(label_number, (start, end)):
                raise GatepoolError(
                    f"{path}, line {line}: a clip is an id and two whole seconds, not {video!r}, {start!r} and {end!r}"
                )
            captions[f"{video}_{label_number(start)}_{label_number(end)}"].append(text)
    mapping = path.with_name("youtube_mapping.txt")
    numbers = dict(re.findall(r"(\S+)\s+vid(\d+)", read_text(mapping))) if stamp(mapping) else {}

    entries: list[Entry] = []
    for name, texts in captions.items():
        if (not numbers or name in numbers) and (item := media.find(name) or media.find(f"vid{numbers.get(name)}")):
            number = int(numbers.get(name, 0))
            split = "train" if number <= _MSVD_LAST_TRAIN else "val" if number <= _MSVD_LAST_VAL else "test"
            item.key, item.group = name, name.rsplit("_", 2)[0]
            entries.append((split if numbers else None, _captioned(item, texts)))
    if not entries:
        raise GatepoolError(f"none of the clips of {path.name} is in {media.root}: name their folder with --media")
    if missing := sorted(captions.keys() - {item.key for _, item in entries}):
        log.warning("leaving out the clips that have no video, as some of MSVD's never had: %s", some(missing))
    return entries


def _captioned(item: FileItem, captions: list[str]) -> FileItem:
    item.texts = {CAPTION: captions}
    return item
