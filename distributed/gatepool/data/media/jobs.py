"""What worker processes do for shards that hold whole video and audio files."""

import io
import threading
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from av.codec.hwaccel import HWAccel
from numpy.typing import NDArray

from gatepool.data.media.clip import Clip
from gatepool.data.media.formats import reading
from gatepool.data.media.image import Picture
from gatepool.data.media.packets import Decoders
from gatepool.schema import MediaSettings

_thread = threading.local()


@dataclass(frozen=True)
class StoredClip:
    shard: Path
    offset: int
    size: int
    name: str
    media: MediaSettings

    def frames(self, numbers: list[int], gpu: int | None) -> list[Picture]:
        if gpu is not None and not hasattr(_thread, "decoders"):
            _thread.decoders = Decoders(HWAccel("cuda", str(gpu), False, {"primary_ctx": "1"}))
        with reading(self.name):
            return list(self._open().frames(numbers, None if gpu is None else _thread.decoders))

    def sound(self, start: int, length: int) -> NDArray[np.int16]:
        with reading(self.name):
            return self._open().sound(start + length)[start:]

    def _open(self) -> Clip:
        with self.shard.open("rb") as file:
            file.seek(self.offset)
            return Clip(io.BytesIO(file.read(self.size)), self.media)
