"""What worker processes do for shards that hold whole video and audio files."""

import io
import threading
from collections.abc import Callable
from dataclasses import dataclass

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
    read: Callable[[], bytes]
    media: MediaSettings

    def frames(self, numbers: list[int], gpu: int | None) -> list[Picture]:
        if gpu is not None and not hasattr(_thread, "decoders"):
            _thread.decoders = Decoders(HWAccel("cuda", str(gpu), False, {"primary_ctx": "1"}))
        file = io.BytesIO(self.read())
        with reading("the video"):
            return list(Clip(file, self.media).frames(numbers, None if gpu is None else _thread.decoders))

    def sound(self, start: int, length: int) -> NDArray[np.int16]:
        file = io.BytesIO(self.read())
        with reading("the sound"):
            return Clip(file, self.media).sound(start + length)[start:]
