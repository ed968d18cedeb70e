"""What `pack` stores."""

import io
import wave
from collections.abc import Iterable
from fractions import Fraction

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from gatepool.data.media.image import Picture
from gatepool.schema import SAMPLE_RATE

JPEG_QUALITY = 90
# Frequent key frames and B-frames that nothing refers to, so that any one frame is a few decodes away.
# Without `cpu-independent`, the bytes depend on what the heap held before.
_X264 = "b-pyramid=none:cpu-independent=1"
H264_OPTIONS = {"crf": "23", "preset": "veryfast", "g": "8", "threads": "1", "x264-params": _X264}


def as_jpeg(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=JPEG_QUALITY)
    return buffer.getvalue()


def as_wav(samples: NDArray[np.int16]) -> bytes:
    """Uncompressed, so that training reads only the window that it draws."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, SAMPLE_RATE, len(samples), "NONE", ""))
        sound.writeframes(samples.tobytes())
    return buffer.getvalue()


def as_h264(pictures: Iterable[Picture], fps: float) -> bytes:
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as container:
        stream = container.add_stream("libx264", Fraction(fps).limit_denominator(1001), dict(H264_OPTIONS))
        assert isinstance(stream, av.VideoStream)
        for number, picture in enumerate(pictures):
            if not number:  # 4:2:0 colour needs even sides.
                stream.codec_context.height, stream.codec_context.width = (
                    side + side % 2 for side in picture.shape[:2]
                )
            container.mux(stream.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(stream.encode())
    return buffer.getvalue()
