"""YouTube-8M's TFRecords, frame level and video level, without TensorFlow."""

import struct
from dataclasses import dataclass
from functools import cache
from typing import Any

import google_crc32c
import numpy as np
from google.protobuf import descriptor_pb2, message_factory, text_format
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from gatepool.data.media.formats import reading
from gatepool.data.sources.item import Sample, checked_features
from gatepool.errors import GatepoolError
from gatepool.schema import MediaSettings
from gatepool.storage import Location, Stamp, local_copy, read_range

SUFFIXES = (".tfrecord", ".tfrecords")
_HEADER = struct.Struct("<QI")
_CHECKSUM = struct.Struct("<I")

# The wire layout of tf.train.SequenceExample, whose first field is that of tf.train.Example. Maps are
# declared as the lists of pairs that they are, and packed floats as bytes, which numpy reads in place.
_MESSAGES = {
    "Bytes": ["value 1 repeated BYTES"],
    "Integers": ["value 1 repeated INT64"],
    "Feature": ["bytes 1 optional Bytes", "floats 2 optional Bytes", "integers 3 optional Integers"],
    "NamedFeature": ["name 1 optional STRING", "feature 2 optional Feature"],
    "Features": ["items 1 repeated NamedFeature"],
    "FeatureList": ["features 1 repeated Feature"],
    "NamedList": ["name 1 optional STRING", "list 2 optional FeatureList"],
    "Lists": ["items 1 repeated NamedList"],
    "Example": ["context 1 optional Features", "lists 2 optional Lists"],
}


@dataclass(slots=True)
class Record:
    path: Location
    version: str
    offset: int
    size: int

    def load(self, media: MediaSettings) -> Sample:
        with reading(f"{self.path}, record at byte {self.offset - _HEADER.size:,}"):
            data = read_range(self.path, self.offset, self.size + _CHECKSUM.size)
            payload = data[: self.size]
            if _CHECKSUM.pack(masked_crc(payload)) != data[self.size :]:
                raise ValueError("its checksum is wrong")
            return parse_example(payload)


def list_records(path: Location, stamp: Stamp) -> list[Record]:
    records, start, end = [], 0, stamp.size
    with reading(path), local_copy(path) as copy, copy.open("rb", buffering=0) as file:
        while start < end:
            file.seek(start)
            header = file.read(_HEADER.size).ljust(_HEADER.size)
            size, checksum = _HEADER.unpack(header)
            following = start + _HEADER.size + size + _CHECKSUM.size
            if masked_crc(header[:8]) != checksum or following > end:
                raise GatepoolError(f"{path}: not a TFRecord file, or cut short or damaged at byte {start:,}")
            records.append(Record(path, stamp.version, start + _HEADER.size, size))
            start = following
    return records


def masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def parse_example(payload: bytes) -> Sample:
    try:
        example = example_type().FromString(payload)
    except DecodeError:
        raise ValueError("it is not a TensorFlow example") from None
    context = {item.name: item.feature for item in example.context.items}
    identity = context.get("id") or context.get("video_id")
    if identity is None or not identity.bytes.value:
        raise ValueError("it has neither 'id' nor 'video_id'")

    arrays = {
        name.removeprefix("mean_"): _values(feature) for name, feature in context.items() if name.startswith("mean_")
    }
    for item in example.lists.items:
        if frames := [_values(feature) for feature in item.list.features]:
            arrays[item.name] = np.stack(frames)
    if not arrays:
        raise ValueError("it has no features: expected 'mean_rgb' and 'mean_audio', or 'rgb' and 'audio'")

    sample: Sample = {f"{name}.npy": checked_features(array) for name, array in arrays.items()}
    sample["__key__"] = identity.bytes.value[0].decode(errors="backslashreplace")
    if "labels" in context:
        sample["labels.json"] = labels = sorted(set(context["labels"].integers.value))
        if labels and labels[0] < 0:
            raise ValueError(f"it has the negative label {labels[0]}")
    return sample


@cache
def example_type() -> Any:
    file = descriptor_pb2.FileDescriptorProto(name="example.proto", syntax="proto3")
    for message, fields in _MESSAGES.items():
        described = file.message_type.add(name=message)
        for name, number, label, kind in map(str.split, fields):
            typed = f"type: TYPE_{kind}" if kind.isupper() else f"type: TYPE_MESSAGE type_name: '.{kind}'"
            text = f"name: '{name}' number: {number} label: LABEL_{label.upper()} {typed}"
            text_format.Parse(text, described.field.add())
    return message_factory.GetMessages([file], DescriptorPool())["Example"]


def _values(feature: Any) -> np.typing.NDArray[Any]:
    if feature.floats.value:
        return np.frombuffer(b"".join(feature.floats.value), "<f4")
    return np.frombuffer(b"".join(feature.bytes.value), np.uint8)
