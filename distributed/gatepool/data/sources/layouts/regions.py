"""A detector's regions: their features as `image`, and their places as `boxes`."""

import base64
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gatepool.data.media.formats import reading
from gatepool.data.sources.item import FileItem, Sample, checked_features
from gatepool.errors import GatepoolError
from gatepool.parallel import beat
from gatepool.schema import BOXES, MediaSettings
from gatepool.storage import Location, Stamp, local_copy, read_range, stamp

_LINE = re.compile(rb"(?:\xef\xbb\xbf)?([^\t\n]+)\t\d+\t\d+\t\d+\t[A-Za-z0-9+/'=]{16}")


def box_fields(corners: NDArray[Any], width: Any, height: Any) -> Sample:
    """From pixels to shares of the picture: two corners, and the area."""
    shares = corners / np.stack(np.broadcast_arrays(width, height, width, height), -1)
    area = (shares[:, 2:] - shares[:, :2]).prod(1, keepdims=True)
    return {f"{BOXES}.npy": checked_features(np.hstack([shares, area]).astype(np.float32))}


@dataclass(slots=True)
class Regions(FileItem):
    offset: int = 0

    def fields(self, media: MediaSettings) -> Sample:
        with reading(f"{self.path}, image {self.key}"):
            _, width, height, count, *arrays = read_range(self.path, self.offset, self.size).strip().split(b"\t")
            # Python 3 ports of the authors' script write each array as b'...'.
            boxes, features = (
                np.frombuffer(base64.b64decode(text.removeprefix(b"b'")), "<f4").reshape(int(count), -1)
                for text in arrays
            )
            return {"image.npy": checked_features(features), **box_fields(boxes, int(width), int(height))}


def is_bottom_up(path: Location) -> bool:
    file = stamp(path)
    return bool(file and _LINE.match(read_range(path, 0, min(file.size, 256))))


def list_regions(path: Location) -> list[FileItem]:
    items: list[FileItem] = []
    version, offset = (stamp(path) or Stamp(0, "")).version, 0
    with local_copy(path) as copy, copy.open("rb") as file:
        for number, line in enumerate(file, 1):
            if match := _LINE.match(line):
                items.append(Regions(path, Stamp(len(line), version), match[1].decode(errors="replace"), offset=offset))
            elif line.strip():
                raise GatepoolError(f"{path}, line {number}: expected an id, width, height, count, boxes and features")
            offset += len(line)
            beat("listing regions")
    return items
