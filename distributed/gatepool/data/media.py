"""Decodes media files: upright, in proportion, by timestamp, with the sound aligned to the picture."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray
from PIL import Image, ImageOps

from gatepool.errors import GatepoolError
from gatepool.schema import SAMPLE_RATE, MediaSettings

VIDEO_SUFFIXES = {
    *(".3gp", ".avi", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov"),
    *(".mp4", ".mpeg", ".mpg", ".mts", ".ogv", ".ts", ".webm", ".wmv"),
}
AUDIO_SUFFIXES = {".aac", ".aif", ".aiff", ".flac", ".m4a", ".mp3", ".ogg", ".opus", ".wav", ".wma"}
IMAGE_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"}
MAX_HOURS = 4
# Other decoders read the setting once, or hold several frames in a packet.
_SKIPS_BY_PACKET = ("h264", "hevc")

Picture = NDArray[np.uint8]


@contextmanager
def reading(origin: object) -> Iterator[None]:
    """Turn a decoder's complaint into one line that names what was being read."""
    try:
        yield
    except (
        av.FFmpegError,
        OSError,
        ValueError,
        EOFError,
        zipfile.BadZipFile,
        Image.DecompressionBombError,
    ) as error:
        raise GatepoolError(f"{origin}: cannot be read: {getattr(error, 'strerror', None) or error}") from error


def read_image(source: Path | IO[bytes], short_side: int) -> Image.Image:
    with Image.open(source) as image:
        image.draft("RGB", (short_side, short_side))
        upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I;16"):  # Pillow would clip these to white.
        upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
    if upright.has_transparency_data:
        upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
    return upright.convert("RGB").resize(_shrunk(*upright.size, short_side))


class Clip:
    """A video or audio file, seen as frames at a steady rate and as 16 kHz mono sound.

    Opening it reads the packets' timestamps and decodes nothing.
    """

    def __init__(self, source: Path | IO[bytes], media: MediaSettings) -> None:
        self._source, self._media = source, media
        self._stamps: list[int | None] = []
        self._keys: list[int] = []
        self._hidden: set[int] = set()
        spans: dict[str, tuple[float, float]] = {}
        with self._open() as container:
            streams = [stream for stream in (_video_stream(container), *container.streams.audio[:1]) if stream]
            if not streams:
                raise ValueError("it has neither picture nor sound")
            for packet in container.demux(streams):
                if packet.size:
                    self._note(packet, spans)
            declared = (container.duration or 0) / av.time_base
        if not spans:
            raise ValueError("it has no frames")

        self._start, end = spans.get("video") or spans["audio"]
        last = max(stop for _, stop in spans.values())
        if "video" in spans and last < 0.9 * declared - 0.25:
            raise ValueError(f"it is cut short, at {last:.1f} of {declared:.1f} seconds")
        if last - self._start > MAX_HOURS * 3600:
            raise ValueError(f"it is longer than the limit of {MAX_HOURS} hours")
        self._seconds = end - self._start
        self.frame_count = max(1, round(self._seconds * media.fps)) if "video" in spans else 0
        self.sound_length = max(0, round((spans["audio"][1] - self._start) * SAMPLE_RATE)) if "audio" in spans else 0

    def frames(self, numbers: Sequence[int]) -> Iterator[Picture]:
        """The RGB frames with these numbers, which must not decrease."""
        with self._open() as container:
            stream = _video_stream(container)
            assert stream is not None
            stream.codec_context.thread_count = 1  # Clips are decoded side by side.
            times = (np.asarray(numbers) + 0.5) * self._seconds / self.frame_count
            if None in self._stamps or len(set(self._stamps)) < len(self._stamps) or container.format.name == "avi":
                # No timestamps to go by: the frames are evenly spaced, in the order that they are decoded.
                wanted = (times / max(self._seconds, 1e-9) * len(self._stamps)).astype(int)
                decoded: Iterator[tuple[Any, av.VideoFrame]] = enumerate(container.decode(stream))
            else:
                shown = np.sort([stamp for n, stamp in enumerate(self._stamps) if n not in self._hidden])
                ticks = (self._start + times) / float(stream.time_base or 1)
                wanted = shown[np.maximum(0, shown.searchsorted(ticks, side="right") - 1)]
                decoded = self._decode_only(container, stream, set(wanted.tolist()))

            reformatter, aspect = VideoReformatter(), float(stream.sample_aspect_ratio or 1)
            frame, place = None, None
            for target in wanted:
                while place is None or place < target:
                    place, frame = next(decoded, (np.inf, frame))
                if frame is None:
                    raise ValueError("no frame could be decoded")
                width, height = _shrunk(frame.width * aspect, frame.height, self._media.short_side)
                rgb = reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1)
                yield np.ascontiguousarray(np.rot90(rgb.to_ndarray(), round(frame.rotation / 90)), np.uint8)

    def sound(self) -> NDArray[np.int16]:
        """`sound_length` samples, the first of them at the time of the first picture."""
        samples = np.zeros(self.sound_length, np.int16)
        resampler, place = av.AudioResampler("s16", "mono", SAMPLE_RATE), None
        with self._open() as container:
            for frame in chain(container.decode(audio=0), [None]):  # None drains the resampler.
                if frame is not None and frame.time is not None:
                    due = round((frame.time - self._start) * SAMPLE_RATE)
                    if place is None or due - place > SAMPLE_RATE // 10:  # A gap stays as silence.
                        place = due
                for piece in resampler.resample(frame):
                    place = place or 0
                    values = piece.to_ndarray()[0, max(0, -place) : max(0, len(samples) - place)]
                    samples[max(0, place) :][: len(values)] = values
                    place += piece.samples
        return samples

    def _open(self) -> InputContainer:
        if not isinstance(self._source, Path):
            self._source.seek(0)
        source = str(self._source.absolute()) if isinstance(self._source, Path) else self._source
        # A playlist under a video's name must not reach the network.
        return av.open(source, "r", options={"protocol_whitelist": "file"}, metadata_errors="ignore")

    def _note(self, packet: Any, spans: dict[str, tuple[float, float]]) -> None:
        kind = packet.stream.type
        if kind == "video":
            if packet.is_keyframe:
                self._keys.append(len(self._stamps))
            if packet.is_discard:  # Cut away by an edit list, though later frames may refer to it.
                self._hidden.add(len(self._stamps))
            self._stamps.append(packet.pts)
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None and not packet.is_discard:
            unit = float(packet.time_base)
            start, end = spans.get(kind, (np.inf, -np.inf))
            spans[kind] = min(start, stamp * unit), max(end, (stamp + (packet.duration or 0)) * unit)

    def _decode_only(
        self, container: InputContainer, stream: av.VideoStream, wanted: set[int]
    ) -> Iterator[tuple[Any, av.VideoFrame]]:
        """Decode from the key frame before each wanted one, dropping frames that nothing refers to."""
        stamps: list[Any] = self._stamps
        needed = np.zeros(len(stamps), bool)
        for number, stamp in enumerate(stamps):
            if stamp in wanted:
                # In an open group of pictures, a frame shown before its key frame needs the group before.
                keys = self._keys[: np.searchsorted(self._keys, number, side="right")]
                start = next((key for key in reversed(keys) if stamps[key] <= stamp), 0)
                needed[start : number + 1] = True

        decoder = stream.codec_context
        packets = (packet for packet in container.demux(stream) if packet.size)
        for number, packet in zip(range(needed.nonzero()[0][-1] + 1), packets, strict=False):
            if not needed[number]:
                continue
            if decoder.name in _SKIPS_BY_PACKET:
                decoder.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            frames = decoder.decode(packet)
            if not needed[number + 1 : number + 2].any():
                frames += decoder.decode(None)
                decoder.flush_buffers()
            yield from ((frame.pts, frame) for frame in frames)


def _video_stream(container: InputContainer) -> av.VideoStream | None:
    moving = (stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic)
    return next(moving, None)


def _shrunk(width: float, height: float, short_side: int) -> tuple[int, int]:
    scale = min(1, short_side / min(width, height))
    return max(1, round(width * scale)), max(1, round(height * scale))
