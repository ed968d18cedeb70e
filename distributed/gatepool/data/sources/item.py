"""A file to pack, and the WebDataset sample that it becomes."""

import math
import re
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gatepool.data.arrays import LABEL_NAMES, array_header, feature_modality
from gatepool.data.media.clip import Clip
from gatepool.data.media.encoding import as_h264, as_jpeg, as_wav
from gatepool.data.media.formats import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, reading
from gatepool.data.media.image import read_image, shrunk
from gatepool.data.media.limits import check_bytes, check_text
from gatepool.errors import GatepoolError, some
from gatepool.schema import CAPTION, TARGETS, MediaSettings
from gatepool.storage import Location, Stamp, local_copy

SUFFIXES = VIDEO_SUFFIXES | AUDIO_SUFFIXES | IMAGE_SUFFIXES | {".npy", ".npz"}

_BYTES_A_PIXEL = 0.25  # About what a stored frame takes.

Sample = dict[str, Any]


class Item(Protocol):
    path: Location

    @property
    def size(self) -> int:
        """Bytes at the source."""

    def load(self, media: MediaSettings) -> Sample: ...


@dataclass(slots=True)
class FileItem:
    path: Location
    stamp: Stamp
    key: str
    labels: list[str] | list[int] | None = None
    group: str | None = None
    targets: list[float] | None = None
    texts: dict[str, list[str]] = field(default_factory=dict)
    """By modality."""
    repeats: int = 0
    """Later rows of its table that added nothing to it."""

    @property
    def size(self) -> int:
        return self.stamp.size

    def set_targets(self, values: list[Any]) -> None:
        """With none of them given, the sample stays unlabelled."""
        if all(value in (None, "") for value in values):
            return
        try:
            self.labels, self.targets = [], checked_features(np.array(list(map(float, values)))).tolist()
        except (TypeError, ValueError):
            raise ValueError(f"the targets must be finite numbers such as 1.5, not {some(map(repr, values))}") from None

    def fields(self, media: MediaSettings) -> Sample:
        with reading(self.path), local_copy(self.path) as copy:
            return file_fields(copy, media)

    def load(self, media: MediaSettings) -> Sample:
        sample: Sample = {"__key__": self.key, **self.fields(media)}
        with reading(f"sample {self.key!r}"):
            for name, texts in self.texts.items():
                sample |= text_fields(name, texts)
        if self.targets is not None:
            sample[f"{TARGETS}.npy"] = np.array(self.targets, np.float32)
        if self.labels is not None:
            sample["labels.json"] = self.labels
        if self.group:
            sample["group.txt"] = self.group
        return sample


@dataclass(slots=True)
class TextItem(FileItem):
    """A sample that has no file of its own."""

    def fields(self, media: MediaSettings) -> Sample:
        return {}


def check_modality_name(name: str) -> None:
    if not re.fullmatch(r"[^\W_][\w-]*", name) or name.lower() in LABEL_NAMES:
        raise GatepoolError(f"{name!r} cannot name a modality")


def text_fields(name: str, texts: list[str]) -> Sample:
    encoded = [text.encode() for text in map(str.strip, texts) if text]
    check_text(max(map(len, encoded), default=0))
    stem = name if name in (CAPTION, "text") else f"{name}.text"
    return {f"{stem}.{number}.txt": text for number, text in enumerate(encoded)}


def checked_features(array: NDArray[Any]) -> NDArray[Any]:
    """The array in a layout that the reader copies without parsing."""
    dtype = feature_modality(array.shape, array.dtype).dtype
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype)
    if dtype != "uint8" and not np.isfinite(array).all():
        raise ValueError("the features hold NaN or infinity")
    return array


def file_fields(path: Path, media: MediaSettings) -> Sample:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return {"image.jpg": as_jpeg(read_image(path, media.short_side))}
    if suffix in (".npy", ".npz"):
        with path.open("rb") as file:
            return {"features.npy": _read_features(file)} if suffix == ".npy" else _archive_fields(file)
    return _clip_fields(path, media)


def _read_features(file: IO[bytes]) -> NDArray[Any]:
    shape, _, dtype = array_header(file)
    feature_modality(shape, dtype)
    file.seek(0)
    return checked_features(np.lib.format.read_array(file))


def _archive_fields(file: IO[bytes]) -> Sample:
    archive = zipfile.ZipFile(file)
    members = {each.filename.removesuffix(".npy"): each for each in archive.infolist()}
    members = {name: each for name, each in members.items() if name.lower() not in LABEL_NAMES}
    if not members or any("/" in name or name.startswith("_") for name in members):
        raise ValueError("it needs features, with names that hold no '/' and do not start with '_'")
    check_bytes(sum(each.file_size for each in members.values()))
    return {f"{name}.npy": _read_features(archive.open(each)) for name, each in members.items()}


def _clip_fields(path: Path, media: MediaSettings) -> Sample:
    clip = Clip(path, media)
    if media.video == "keep":
        check_bytes(path.stat().st_size * bool(clip.frame_count))
    elif clip.frame_count:
        pixels = clip.frame_count * math.prod(shrunk(*clip.size, media.short_side))
        check_bytes(pixels * _BYTES_A_PIXEL, "cut it into parts, or lower --fps or --short-side")
    sound = {"audio.wav": as_wav(clip.sound())} if clip.sound_length else {}
    if not clip.frame_count:
        return sound
    if media.video == "keep":
        list(clip.frames([0]))  # Find out now if it cannot be decoded.
        suffix = path.suffix.lower() if path.suffix.lower() in VIDEO_SUFFIXES else ".mp4"
        return sound | {f"video{suffix}": path.read_bytes()}
    frames = clip.frames(range(clip.frame_count))
    if media.video == "h264":
        return sound | {"video.mp4": as_h264(frames, media.fps)}
    return sound | {f"video.{number:06d}.jpg": as_jpeg(Image.fromarray(frame)) for number, frame in enumerate(frames)}
