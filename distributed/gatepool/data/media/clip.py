"""Decodes a video or audio file: upright, in proportion, by timestamp, with the sound aligned to the picture."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import IO, Any

import av
import numpy as np
from av.container import InputContainer
from av.stream import Disposition
from av.video.reformatter import VideoReformatter
from numpy.typing import NDArray

from gatepool.data.media.image import Picture, shrunk
from gatepool.data.media.limits import MOST_FRAME_PIXELS, check_duration, check_pixels
from gatepool.data.media.packets import Decoders, PacketTable
from gatepool.schema import SAMPLE_RATE, MediaSettings

_CHECKED_EVERY = 2**12


class Clip:
    """A video or audio file, seen as frames at a steady rate and as 16 kHz mono sound.

    Opening it reads the packets' timestamps and decodes nothing.
    """

    def __init__(self, source: Path | IO[bytes], media: MediaSettings) -> None:
        self._source, self._media = source, media
        self._packets = PacketTable()
        with self._open() as container:
            declared = (container.duration or 0) / av.time_base
            self.size: tuple[float, float] = _shown_size(video) if (video := _video_stream(container)) else (0, 0)
            """Before it is turned and shrunk."""
            check_pixels(*self.size, most=MOST_FRAME_PIXELS)
            spans = self._read_timestamps(container)
        if not spans:
            raise ValueError("it has no frames")

        self._start, end = spans.get("video") or spans["audio"]
        last = max(stop for _, stop in spans.values())
        if "video" in spans and last < 0.9 * declared - 0.25:
            raise ValueError(f"it is cut short, at {last:.1f} of {declared:.1f} seconds")
        check_duration(last - self._start)
        self._seconds = end - self._start
        self.frame_count = max(1, round(self._seconds * media.fps)) if "video" in spans else 0
        self.sound_length = max(0, round((spans["audio"][1] - self._start) * SAMPLE_RATE)) if "audio" in spans else 0

    def frames(self, numbers: Sequence[int], decoders: Decoders | None = None) -> Iterator[Picture]:
        """The RGB frames with these numbers, which must not decrease."""
        # Only a stream's own decoder is told how the picture is turned.
        turns = self._first_frame_turns() if decoders else None
        with self._open(for_pictures=True) as container:
            stream = _video_stream(container)
            assert stream is not None
            wanted, decoded = self._decode(container, stream, numbers, decoders)
            reformatter, aspect = VideoReformatter(), float(stream.sample_aspect_ratio or 1)
            frame, place = None, None
            for target in wanted:
                while place is None or place < target:
                    place, frame = next(decoded, (np.inf, frame))
                if frame is None:
                    raise ValueError("no frame could be decoded")
                width, height = shrunk(frame.width * aspect, frame.height, self._media.short_side)
                rgb = reformatter.reformat(frame, width, height, "rgb24", interpolation="AREA", threads=1)
                upright = np.rot90(rgb.to_ndarray(), _turns(frame) if turns is None else turns)
                yield np.ascontiguousarray(upright, np.uint8)

    def sound(self, length: int | None = None) -> NDArray[np.int16]:
        """`length` samples or all of them, the first at the time of the first picture."""
        samples = np.zeros(self.sound_length if length is None else length, np.int16)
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
                if place is not None and place >= len(samples):
                    break
        return samples

    def _open(self, *, for_pictures: bool = False) -> InputContainer:
        """FFmpeg decodes the first frames to learn their order, unless it is told to skip them."""
        if not isinstance(self._source, Path):
            self._source.seek(0)
        # A playlist under a video's name must not reach the network.
        options = {"protocol_whitelist": "file"} | ({} if for_pictures else {"skip_frame": "all"})
        return av.open(self._source, "r", options=options)

    def _read_timestamps(self, container: InputContainer) -> dict[str, tuple[float, float]]:
        """Fill the packet table, and return when the picture and the sound start and end."""
        video = _video_stream(container)
        streams = tuple(stream for stream in (video, *container.streams.audio[:1]) if stream)
        if not streams:
            raise ValueError("it has neither picture nor sound")
        times: dict[int, list[int]] = {stream.index: [] for stream in streams}
        is_avi = container.format.name == "avi"  # It stores no times of showing, and FFmpeg guesses them a frame late.
        for packet in container.demux(streams):
            if packet.size and packet.stream is video:
                self._packets.add(packet)
            own, stamp = times[packet.stream_index], packet.dts if packet.pts is None or is_avi else packet.pts
            if stamp is None and packet.size and own:  # MPEG's program streams stamp only some packets.
                stamp = own[-1]
            if stamp is not None and not packet.is_discard:
                own += stamp, stamp + (packet.duration or 0)
                if len(own) % _CHECKED_EVERY == 0:
                    check_duration(float((stamp - own[0]) * packet.time_base))
        return {
            stream.type: (float(min(own) * stream.time_base), float(max(own) * stream.time_base))
            for stream in streams
            if (own := times[stream.index]) and stream.time_base
        }

    def _decode(
        self, container: InputContainer, stream: av.VideoStream, numbers: Sequence[int], decoders: Decoders | None
    ) -> tuple[list[int], Iterator[tuple[Any, av.VideoFrame]]]:
        """A place in the stream for each frame number, and decoded frames with their places."""
        stream.codec_context.thread_count = 1  # Clips are decoded side by side.
        stream.codec_context.options = {"max_pixels": str(2 * MOST_FRAME_PIXELS)}  # Frames may outgrow the header.
        decoder = decoders.for_stream(stream) if decoders else stream.codec_context
        packets = (packet for packet in container.demux(stream) if packet.size)
        shares = (np.asarray(numbers) + 0.5) / self.frame_count
        ticks = (self._start + shares * self._seconds) / float(stream.time_base or 1)
        counted = enumerate(frame for packet in chain(packets, [None]) for frame in decoder.decode(packet))
        if container.format.name == "avi":  # The nth frame to come out fills the nth packet's slot.
            return _last_before(self._packets.due, ticks), counted
        if not self._packets.identifies_frames:  # No timestamps to go by, so the frames are evenly spaced.
            return (shares * len(self._packets.stamps)).astype(int).tolist(), counted
        shown = sorted(self._packets.shown)
        wanted = [shown[place] for place in _last_before(shown, ticks)]
        return wanted, self._packets.decode(packets, decoder, set(wanted))

    def _first_frame_turns(self) -> int:
        with self._open(for_pictures=True) as container:
            stream = _video_stream(container)
            assert stream is not None
            return next(map(_turns, container.decode(stream)), 0)


def _last_before(stamps: list[int], ticks: NDArray[np.floating]) -> list[int]:
    places: list[int] = np.maximum(0, np.searchsorted(stamps, ticks, side="right") - 1).tolist()
    return places


def _shown_size(stream: av.VideoStream) -> tuple[float, float]:
    return stream.codec_context.width * max(1, float(stream.sample_aspect_ratio or 1)), stream.codec_context.height


def _turns(frame: av.VideoFrame) -> int:
    return round(frame.rotation / 90)


def _video_stream(container: InputContainer) -> av.VideoStream | None:
    moving = (stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic)
    return next(moving, None)
