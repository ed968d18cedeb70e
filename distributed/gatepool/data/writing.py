"""Items to shards, and shards to an indexed split. Every dataset is made by these two steps."""

import math
import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import quote

import pyarrow.compute as pc

from gatepool.data.index import FAULT, write_index
from gatepool.data.manifest import Manifest, Shard, SplitEntry, merge_modality
from gatepool.data.scan import Scan, scan_tar
from gatepool.data.sources.item import Item, Sample
from gatepool.errors import DamagedError, GatepoolError
from gatepool.schema import MediaSettings
from gatepool.storage import Location, replacing

SHARD_BYTES = 256 * 2**20
# Small datasets get small shards, since a shard is also the unit of parallel work.
_SHARDS_WANTED, _LEAST_SAMPLES = 64, 16


@dataclass(frozen=True)
class ShardJob:
    path: Location
    items: Sequence[Item]
    media: MediaSettings


def plan_shards(folder: Location, split: str, items: Sequence[Item], media: MediaSettings) -> list[ShardJob]:
    spans = shard_spans(folder, split, len(items), sum(item.size for item in items))
    return [ShardJob(path, items[span.start : span.stop], media) for path, span in spans.items()]


def shard_spans(folder: Location, split: str, samples: int, size: int) -> dict[Location, range]:
    fitting = max(1, SHARD_BYTES * samples // max(1, size))
    # A power of two, so that mending a file seldom moves the cuts, and a resumed pack keeps its other shards.
    by_size = 2 ** (fitting.bit_length() - 1)
    count = max(_LEAST_SAMPLES, min(by_size, math.ceil(samples / _SHARDS_WANTED)))
    return {
        folder / f"{split}-{number:06d}.tar": range(start, min(samples, start + count))
        for number, start in enumerate(range(0, samples, count))
    }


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
        return quote(key, safe="", errors="surrogateescape").replace(".", "%2E")

    with replacing(path) as temporary:
        write_tar(temporary, (sample | {"__key__": escaped(sample["__key__"])} for sample in samples))
        return scan_tar(temporary, path, media)


def _load_apart(item: Item, media: MediaSettings) -> Sample:
    from gatepool.data.media.isolation import start_decoding  # It imports torch.

    return start_decoding(partial(item.load, media), name=str(item.path))()


def write_tar(path: Path, samples: Iterable[Sample]) -> None:
    import webdataset  # It imports torch, which only those who write should wait for.

    with path.open("wb") as file, webdataset.TarWriter(file, mtime=0) as writer:
        for sample in samples:
            writer.write(sample)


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
