"""A file to pack, and the WebDataset sample that it becomes."""

import io
import wave
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gatepool.data.media import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES, Clip, read_image, reading
from gatepool.schema import SAMPLE_RATE, MediaSettings

SUFFIXES = VIDEO_SUFFIXES | AUDIO_SUFFIXES | IMAGE_SUFFIXES | {".npy", ".npz"}
JPEG_QUALITY = 90

Sample = dict[str, Any]


class Item(Protocol):
    @property
    def size(self) -> int:
        """Bytes at the source."""

    def load(self, media: MediaSettings) -> Sample: ...


@dataclass
class FileItem:
    path: Path
    key: str
    labels: list[str] | list[int] | None = None
    group: str | None = None

    @property
    def size(self) -> int:
        return self.path.stat().st_size

    def load(self, media: MediaSettings) -> Sample:
        with reading(self.path):
            sample: Sample = {"__key__": self.key, **_fields(self.path, media)}
        if self.labels is not None:
            sample["labels.json"] = self.labels
        if self.group:
            sample["group.txt"] = self.group
        return sample


def checked_features(array: NDArray[Any]) -> NDArray[Any]:
    """The array in a layout that the reader copies without parsing."""
    if array.dtype.kind not in "biuf" or array.ndim not in (1, 2) or not array.shape[-1]:
        raise ValueError(f"features are numbers, [width] or [frames, width], not {array.dtype} {list(array.shape)}")
    dtype = array.dtype.name if array.dtype.name in ("uint8", "float16") else "float32"
    with np.errstate(over="ignore"):
        array = np.ascontiguousarray(array, dtype)
    if dtype != "uint8" and not np.isfinite(array).all():
        raise ValueError("the features hold NaN or infinity")
    return array


def _fields(path: Path, media: MediaSettings) -> Sample:
    suffix = path.suffix.lower()
    if suffix in IMAGE_SUFFIXES:
        return {"image.jpg": _jpeg(read_image(path, media.short_side))}
    if suffix in (".npy", ".npz"):
        with path.open("rb") as file:
            if suffix == ".npy":
                return {"features.npy": checked_features(np.lib.format.read_array(file))}
            arrays = np.lib.npyio.NpzFile(file)
            if not arrays or any("/" in name or name.startswith("_") for name in arrays):
                raise ValueError("it needs arrays, with names that hold no '/' and do not start with '_'")
            return {f"{name}.npy": checked_features(array) for name, array in arrays.items()}
    clip = Clip(path, media)
    frames = clip.frames(range(clip.frame_count)) if clip.frame_count else ()
    fields = {f"video.{number:06d}.jpg": _jpeg(Image.fromarray(frame)) for number, frame in enumerate(frames)}
    if clip.sound_length:
        fields["audio.wav"] = _wav(clip.sound())
    return fields


def _jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def _wav(samples: NDArray[np.int16]) -> bytes:
    """Uncompressed, so that training reads only the window that it draws."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, SAMPLE_RATE, len(samples), "NONE", ""))
        sound.writeframes(samples.tobytes())
    return buffer.getvalue()
