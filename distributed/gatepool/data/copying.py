"""A stored sample out of its shard: for another dataset, or to be looked at."""

import io
from collections.abc import Iterable

import numpy as np
from PIL import Image

from gatepool.data.dataset import Split
from gatepool.data.index import Encoding
from gatepool.data.media.clip import Clip
from gatepool.data.media.encoding import as_jpeg, as_wav
from gatepool.data.media.formats import IMAGE_SUFFIXES, reading
from gatepool.data.media.image import read_image
from gatepool.data.sources.item import Sample, text_fields
from gatepool.data.splits import group_hash
from gatepool.storage import read_range


def stored_sample(split: Split, row: int, modalities: Iterable[str]) -> Sample:
    index = split.index
    sample: Sample = {"__key__": index.key(row)}
    if index.labelled[row]:
        sample["labels.json"] = [label for label in index.labels(np.array([row]))[0].tolist() if label >= 0]
    if index.groups[row] != group_hash(index.key(row)):
        sample["group.txt"] = f"{index.groups[row]:016x}"
    with reading(split.describe(row)):
        for name in modalities:
            if index.locations(name).lengths[row]:
                sample |= _fields(split, row, name)
    return sample


def _fields(split: Split, row: int, name: str) -> Sample:
    where, shard = split.index.locations(name), split.shards[split.index.shards[row]]
    encoding, length = Encoding(where.encodings[row]), int(where.lengths[row])
    if encoding == Encoding.TEXT:
        return text_fields(name, split.index.texts(name, np.array([row]))[0])
    if encoding == Encoding.IMAGE:
        files = [read_range(shard, *where.extent(row, number)) for number in range(length)]
        return {f"{name}.{number:06d}{_suffix(file)}": file for number, file in enumerate(files)}
    data = read_range(shard, *where.extent(row))
    if encoding == Encoding.PCM:
        return {f"{name}.wav": as_wav(np.frombuffer(data, np.int16))}
    if encoding == Encoding.NPY:
        return {f"{name}.npy": data}
    if encoding != Encoding.CONTAINER:
        return {f"{name}.npy": np.frombuffer(data, encoding.name.lower()).reshape(length, -1)}
    # The file may hold a second modality, so only this one is taken out of it.
    clip = Clip(io.BytesIO(data), split.manifest.media)
    if split.manifest.modalities[name].kind == "sound":
        return {f"{name}.wav": as_wav(clip.sound())}
    frames = enumerate(clip.frames(range(length)))
    return {f"{name}.{number:06d}.jpg": as_jpeg(Image.fromarray(frame)) for number, frame in frames}


def thumbnails(split: Split, row: int, name: str, count: int, side: int) -> list[Image.Image]:
    """Up to `count` of a sample's pictures, evenly spread."""
    where, shard = split.index.locations(name), split.shards[split.index.shards[row]]
    count = min(count, length := int(where.lengths[row]))
    numbers = [(2 * place + 1) * length // (2 * count) for place in range(count)]
    with reading(split.describe(row)):
        if where.encodings[row] != Encoding.CONTAINER:
            return [read_image(io.BytesIO(read_range(shard, *where.extent(row, number))), side) for number in numbers]
        media = split.manifest.media.model_copy(update={"short_side": side})
        return list(
            map(Image.fromarray, Clip(io.BytesIO(read_range(shard, *where.extent(row))), media).frames(numbers))
        )


def _suffix(picture: bytes) -> str:
    suffix = f".{Image.open(io.BytesIO(picture)).format}".lower()
    return suffix if suffix in IMAGE_SUFFIXES else ".jpg"
