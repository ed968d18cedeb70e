"""Decodes no more of a video stream than the wanted frames depend on."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import av
import numpy as np
from av.codec.hwaccel import HWAccel
from numpy.typing import NDArray

# Other decoders read `skip_frame` once, or hold several frames in a packet.
_SKIPS_BY_PACKET = ("h264", "hevc")
_MOST_DECODERS = 4


@dataclass
class PacketTable:
    """A video stream's packets, in the order that they are decoded."""

    stamps: list[Any] = field(default_factory=list)
    keys: list[int] = field(default_factory=list)
    shown: list[Any] = field(default_factory=list)
    """Without the stamps that an edit list cuts away, though other frames may refer to those."""
    due: list[Any] = field(default_factory=list)
    """When each is to be decoded."""

    def add(self, packet: Any) -> None:
        if packet.is_keyframe:
            self.keys.append(len(self.stamps))
        if not packet.is_discard:
            self.shown.append(packet.pts)
        self.stamps.append(packet.pts)
        self.due.append(packet.dts)

    @property
    def identifies_frames(self) -> bool:
        return None not in self.stamps and len(set(self.stamps)) == len(self.stamps)

    def decode(
        self, packets: Iterator[Any], decoder: av.VideoCodecContext, wanted: set[int]
    ) -> Iterator[tuple[Any, av.VideoFrame]]:
        """Frames with their stamps, in order of time, among them the `wanted`."""
        needed = self._needed(wanted)
        for number, packet in zip(range(needed.nonzero()[0][-1] + 1), packets, strict=False):
            if not needed[number]:
                continue
            if decoder.name in _SKIPS_BY_PACKET:
                decoder.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            frames = decoder.decode(packet)
            if not needed[number + 1]:
                frames += decoder.decode(None)
                decoder.flush_buffers()
            yield from ((frame.pts, frame) for frame in frames)

    def _needed(self, wanted: set[int]) -> NDArray[np.bool_]:
        """The packets from the key frame before each wanted frame up to it, and a last False."""
        needed = np.zeros(len(self.stamps) + 1, bool)
        for number, stamp in enumerate(self.stamps):
            if stamp in wanted:
                key = bisect_right(self.keys, number) - 1
                # In an open group of pictures, a frame shown before its key frame needs the group before.
                while key >= 0 and self.stamps[self.keys[key]] > stamp:
                    key -= 1
                needed[self.keys[key] if key >= 0 else 0 : number + 1] = True
        return needed


class Decoders:
    """Decoders that outlive their clips, since making one on NVDEC takes longer than using it. For one thread."""

    def __init__(self, hardware: HWAccel | None) -> None:
        self._hardware = hardware
        self._by_format: dict[tuple[Any, ...], av.VideoCodecContext] = {}

    def for_stream(self, stream: av.VideoStream) -> av.VideoCodecContext:
        source = stream.codec_context
        name = source.codec.canonical_name if self._hardware else source.name
        key = (name, source.extradata, source.width, source.height, source.pix_fmt)
        if decoder := self._by_format.pop(key, None):
            decoder.flush_buffers()
        else:
            created = av.CodecContext.create(name, "r", self._hardware)
            assert isinstance(created, av.VideoCodecContext)
            decoder = created
            decoder.extradata, decoder.width, decoder.height, decoder.thread_count = *key[1:4], 1
            if self._hardware and not decoder.is_hwaccel:
                raise ValueError(f"NVDEC does not decode {name}")
        self._by_format = dict([*self._by_format.items(), (key, decoder)][-_MOST_DECODERS:])
        return decoder
