"""A file to pack, and the WebDataset sample that it becomes."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gatepool.data.arrays import LABEL_NAMES, feature_modality
from gatepool.data.media.clip import Clip
from gatepool.data.media.encoding import as_h264, as_jpeg, as_wav
from gatepool.data.media.formats import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, reading
from gatepool.data.media.image import read_image
from gatepool.data.scan import MOST_TEXT_BYTES
from gatepool.errors import GatepoolError, some
from gatepool.schema import CAPTION, TARGETS, MediaSettings
from gatepool.storage import Location, Stamp, local_copy

SUFFIXES = VIDEO_SUFFIXES | AUDIO_SUFFIXES | IMAGE_SUFFIXES | {".npy", ".npz"}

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
    if any(len(text) > MOST_TEXT_BYTES for text in encoded):
        raise ValueError(f"a text may have {MOST_TEXT_BYTES:,} bytes")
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
            if suffix == ".npy":
                return {"features.npy": checked_features(np.lib.format.read_array(file))}
            arrays = np.lib.npyio.NpzFile(file)
            names = [name for name in arrays if name.lower() not in LABEL_NAMES]
            if not names or any("/" in name or name.startswith("_") for name in names):
                raise ValueError("it needs features, with names that hold no '/' and do not start with '_'")
            return {f"{name}.npy": checked_features(arrays[name]) for name in names}
    return _clip_fields(path, media)


def _clip_fields(path: Path, media: MediaSettings) -> Sample:
    clip = Clip(path, media)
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
