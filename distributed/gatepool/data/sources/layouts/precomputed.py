"""Folders whose features are the rows of large arrays: SCAN's and PaddleMM's."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatepool.data.media.formats import reading
from gatepool.data.sources.item import FileItem, Sample, checked_features
from gatepool.data.sources.layouts.captions import Entry, json_document, karpathy_entry
from gatepool.data.sources.layouts.regions import box_fields
from gatepool.errors import GatepoolError
from gatepool.files import read_text
from gatepool.schema import CAPTION, MediaSettings
from gatepool.storage import Location, Stamp, names_in, stamp

_CAPTIONS_EACH = 5


@dataclass(slots=True)
class _Row(FileItem):
    row: int = 0
    boxes: Location | None = None

    def fields(self, media: MediaSettings) -> Sample:
        with reading(f"{self.path}, row {self.row}"):
            fields = {"image.npy": checked_features(np.array(_mapped(self.path)[self.row]))}
            if self.boxes is None:
                return fields
            height, width, *corners = _mapped(self.boxes)[self.row].T
            return fields | box_fields(np.stack(corners, 1), width, height)


def read_scan(folder: Location) -> list[Entry]:
    """An image has one row, or the same row for each of its five captions."""
    entries: list[Entry] = []
    for split in [name.removesuffix("_ims.npy") for name in names_in(folder) if name.endswith("_ims.npy")]:
        path, text = folder / f"{split}_ims.npy", folder / f"{split}_caps.txt"
        rows, captions = _mapped(path), read_text(text).rstrip("\n").split("\n")
        images, spare = divmod(len(captions), _CAPTIONS_EACH)
        if spare or len(rows) not in (images, len(captions)):
            raise GatepoolError(f"{text} has {len(captions):,} lines for {len(rows):,} rows, not five or one for each")
        step, size = len(rows) // images, _row_stamp(path)
        if not (rows[:step] == rows[0]).all():
            raise GatepoolError(f"{path} has a row for each caption, but its first five rows are not one image")
        for image in range(images):
            own = captions[_CAPTIONS_EACH * image : _CAPTIONS_EACH * (image + 1)]
            entries.append((split, _Row(path, size, f"{split}-{image}", texts={CAPTION: own}, row=image * step)))
    return entries


def read_paddlemm(folder: Location) -> list[Entry]:
    path, boxes, labels = (folder / f"{name}.npy" for name in ("img_feat", "img_box", "labels"))
    flags, size, entries = _mapped(labels) if stamp(labels) else None, _row_stamp(path), []
    own_boxes = boxes if stamp(boxes) else None
    rows = min(len(_mapped(each)) for each in (path, boxes, labels) if stamp(each))
    with json_document(folder / "dataset_coco.json") as document:
        for image in document["images"]:
            if not 0 <= (row := image["imgid"]) < rows:
                raise GatepoolError(f"{folder}: {image['filename']} has imgid {row}, but an array has {rows:,} rows")
            classes = None if flags is None else list(map(str, np.flatnonzero(flags[row])))
            entries.append(
                karpathy_entry(image, _Row(path, size, image["filename"], classes, row=row, boxes=own_boxes))
            )
    return entries


def _mapped(path: Location) -> NDArray[Any]:
    if not isinstance(path, Path):
        raise GatepoolError(f"{path} is mapped into memory, so it must be on a mounted file system")
    with reading(path):
        return np.lib.format.open_memmap(path, "r")


def _row_stamp(path: Location) -> Stamp:
    file = stamp(path) or Stamp(0, "")
    return file._replace(size=file.size // max(1, len(_mapped(path))))
