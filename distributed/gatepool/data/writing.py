"""Items to shards, and shards to an indexed split. Every dataset is made by these two steps."""

import hashlib
import io
import json
import math
import tarfile
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gatepool.data.index import CONTENT, FAULT, write_index
from gatepool.data.manifest import Manifest, Shard, SplitEntry, merge_modality
from gatepool.data.media.isolation import start_decoding
from gatepool.data.scan import Scan, scan_tar
from gatepool.data.sources.item import Item, Sample
from gatepool.errors import DamagedError, GatepoolError
from gatepool.files import printable
from gatepool.schema import CAPTION, SLOTS, TARGETS, MediaSettings
from gatepool.storage import Location, replacing

SHARD_BYTES = 256 * 2**20
# Small datasets get small shards, since a shard is also the unit of parallel work.
_SHARDS_WANTED, _LEAST_SAMPLES, _LEAST_BYTES = 64, 16, 2**20
_ANNOTATIONS = ("labels", "group", CAPTION, SLOTS, TARGETS)


@dataclass(frozen=True)
class ShardJob:
    path: Location
    items: Sequence[Item]
    media: MediaSettings


def plan_shards(folder: Location, split: str, items: Sequence[Item], media: MediaSettings) -> list[ShardJob]:
    size = sum(item.size for item in items)
    # A few long videos are work for as many cores.
    spans = shard_spans(folder, split, len(items), size, min(_LEAST_SAMPLES, _fitting(_LEAST_BYTES, len(items), size)))
    return [ShardJob(path, items[span.start : span.stop], media) for path, span in spans.items()]


def shard_spans(
    folder: Location, split: str, samples: int, size: int, least: int = _LEAST_SAMPLES
) -> dict[Location, range]:
    count = max(least, min(_fitting(SHARD_BYTES, samples, size), math.ceil(samples / _SHARDS_WANTED)))
    return {
        folder / f"{split}-{number:06d}.tar": range(start, min(samples, start + count))
        for number, start in enumerate(range(0, samples, count))
    }


def _fitting(room: int, samples: int, size: int) -> int:
    """A power of two, so that mending a file seldom moves the cuts, and a resumed pack keeps its other shards."""
    return 1 << max(1, room * samples // max(1, size)).bit_length() - 1


def write_shard(job: ShardJob, *, warily: bool = False) -> Scan:
    """Items that cannot be read are left out, and listed in the result. Warily, also those that crash a decoder."""
    unreadable = []

    def samples() -> Iterable[Sample]:
        for item in job.items:
            try:
                yield _load_apart(item, job.media) if warily else item.load(job.media)
            except DamagedError as error:
                unreadable.append(str(error))

    scan = write_samples(job.path, samples(), job.media)
    scan.unreadable = unreadable
    return scan


def write_samples(path: Location, samples: Iterable[Sample], media: MediaSettings) -> Scan:
    def escaped(key: str) -> str:
        """WebDataset ends a key at its first dot, and a slash could lead out of the folder on extraction."""
        return quote(printable(key), safe="").replace(".", "%2E")

    with replacing(path) as temporary:
        contents = write_tar(temporary, (sample | {"__key__": escaped(sample["__key__"])} for sample in samples))
        scan = scan_tar(temporary, path, media)
    hashes = [contents[escaped(key)] for key in scan.table["key"].to_pylist()]
    scan.table = scan.table.append_column(CONTENT, pa.array(hashes, pa.uint64()))
    return scan


def write_tar(path: Path, samples: Iterable[Sample]) -> dict[str, int]:
    """Returns a hash of each key's data. `webdataset`'s own writer would have every worker import torch."""
    contents = {}
    with tarfile.open(path, "w") as tar:
        for sample in samples:
            content = hashlib.sha256()
            for name in sorted(name for name in sample if not name.startswith("__")):
                member, data = tarfile.TarInfo(f"{sample['__key__']}.{name}"), _encoded(sample[name])
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
                if name.partition(".")[0] not in _ANNOTATIONS:
                    content.update(data)
            contents[sample["__key__"]] = int.from_bytes(content.digest()[:8])
    return contents


def _encoded(value: object) -> bytes:
    if isinstance(value, np.ndarray):
        np.save(file := io.BytesIO(), value, allow_pickle=False)
        return file.getvalue()
    return value if isinstance(value, bytes) else (value if isinstance(value, str) else json.dumps(value)).encode()


def _load_apart(item: Item, media: MediaSettings) -> Sample:
    return start_decoding(partial(item.load, media), name=str(item.path))()


def labels_in(scans: list[Scan]) -> set[str]:
    return {label for scan in scans for label in pc.list_flatten(scan.table["labels"]).unique().to_pylist()}


def add_split(manifest: Manifest, folder: Location, split: str, scans: list[Scan], class_ids: dict[str, int]) -> None:
    """Write the split's index into `folder`, and record it in `manifest`."""
    count = sum(len(scan.table) for scan in scans)
    unused = sorted({*manifest.unused_fields, *(name for scan in scans for name in scan.unused_fields)})
    if not count:
        found = f", only fields named {', '.join(unused[:6])}" if unused else ""
        raise GatepoolError(f"{scans[0].path}: found no arrays, pictures, videos, sounds or text{found}")
    faults = [fault for scan in scans if FAULT in scan.table.column_names for fault in scan.table[FAULT].drop_null()]
    if 2 * len(faults) > count:
        raise GatepoolError(f"most samples of {split!r} cannot be read; for one: {faults[0]}")
    for scan in scans:
        for name, modality in scan.modalities.items():
            merge_modality(manifest.modalities, name, modality, f"sample {scan.table['key'][0].as_py()!r}")

    index = index_name(split)
    manifest.splits[split] = SplitEntry(
        count=count,
        index=index,
        digest=write_index(folder / index, [scan.table for scan in scans], class_ids),
        probe=zlib.crc32(repr([scan.probe for scan in scans]).encode()),
        shards=[Shard(path=s.path.name if s.path.parent == folder else str(s.path), size=s.size) for s in scans],
    )
    manifest.unused_fields = unused


def index_name(split: str) -> str:
    return f"{split}.index.arrow"
