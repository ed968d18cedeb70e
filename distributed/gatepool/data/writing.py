"""Items to shards, and shards to an indexed split. Every dataset is made by these two steps."""

import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import quote

import joblib
import pyarrow.compute as pc

from gatepool.data.index import write_index
from gatepool.data.manifest import Manifest, Shard, SplitEntry, merge_modality
from gatepool.data.scan import Scan, scan_shard
from gatepool.data.sources.item import Item, Sample
from gatepool.errors import GatepoolError
from gatepool.files import replacing
from gatepool.progress import progress_bar
from gatepool.schema import MediaSettings

SHARD_BYTES = 256 * 2**20
# Small datasets get small shards, since a shard is also the unit of parallel work.
_SHARDS_WANTED, _LEAST_SAMPLES = 64, 16

Result = TypeVar("Result")


def in_parallel(
    work: Callable[..., Result], jobs: Sequence[tuple[int, tuple[Any, ...]]], title: str, workers: int | None = None
) -> list[Result]:
    """Run `work` on each job's arguments, in processes. A job's number is its share of the progress bar."""
    count = min(len(jobs), workers or joblib.cpu_count())
    calls = (joblib.delayed(work)(*arguments) for _, arguments in jobs)
    results = []
    with progress_bar(title, sum(share for share, _ in jobs), disable=len(jobs) < 2) as bar:
        for (share, _), result in zip(jobs, joblib.Parallel(count, return_as="generator")(calls), strict=True):
            results.append(result)
            bar.update(share)
    return results


def write_shards(
    folder: Path,
    split: str,
    items: Sequence[Item],
    media: MediaSettings,
    *,
    skip_bad: bool = False,
    workers: int | None = None,
) -> tuple[list[Scan], list[str]]:
    """Write `items` in order. Returns each shard's scan, and why any item was skipped."""
    by_size = SHARD_BYTES * len(items) // max(1, sum(item.size for item in items))
    count = max(_LEAST_SAMPLES, min(by_size, math.ceil(len(items) / _SHARDS_WANTED)))
    parts = [items[start : start + count] for start in range(0, len(items), count)]
    jobs = [
        (len(part), (folder / f"{split}-{number:06d}.tar", part, media, skip_bad)) for number, part in enumerate(parts)
    ]
    results = in_parallel(_write_shard, jobs, f"pack {split}", workers)
    return [scan for scan, _ in results], [reason for _, skipped in results for reason in skipped]


def write_tar(path: Path, samples: Iterable[Sample]) -> None:
    import webdataset  # It imports torch, which only those who write should wait for.

    with replacing(path) as temporary, temporary.open("wb") as file, webdataset.TarWriter(file, mtime=0) as writer:
        for sample in samples:
            writer.write(sample)


def labels_in(scans: list[Scan]) -> set[str]:
    return {label for scan in scans for label in pc.list_flatten(scan.table["labels"]).unique().to_pylist()}


def add_split(manifest: Manifest, folder: Path, split: str, scans: list[Scan], class_ids: dict[str, int]) -> None:
    """Write the split's index into `folder`, and record it in `manifest`."""
    count = sum(len(scan.table) for scan in scans)
    unused = sorted({*manifest.unused_fields, *(name for scan in scans for name in scan.unused_fields)})
    if not count:
        found = f", only fields named {', '.join(unused[:6])}" if unused else ""
        raise GatepoolError(f"{scans[0].path}: found no arrays, pictures, videos or sounds{found}")
    for scan in scans:
        for name, modality in scan.modalities.items():
            merge_modality(manifest.modalities, name, modality, f"sample {scan.table['key'][0].as_py()!r}")

    index = f"{split}.index.arrow"
    digest = write_index(folder / index, [scan.table for scan in scans], class_ids)
    shards = [
        Shard(path=scan.path.name if scan.path.parent == folder else str(scan.path), size=scan.path.stat().st_size)
        for scan in scans
    ]
    manifest.splits[split] = SplitEntry(count=count, index=index, digest=digest, shards=shards)
    manifest.unused_fields = unused


def _write_shard(path: Path, items: Sequence[Item], media: MediaSettings, skip_bad: bool) -> tuple[Scan, list[str]]:
    skipped = []

    def samples() -> Iterable[Sample]:
        for item in items:
            try:
                sample = item.load(media)
            except GatepoolError as error:
                if not skip_bad:
                    raise
                skipped.append(str(error))
                continue
            # WebDataset ends a key at its first dot, and a slash could lead out of the folder on extraction.
            key = quote(sample["__key__"], safe="", errors="surrogateescape").replace(".", "%2E")
            yield sample | {"__key__": key}

    write_tar(path, samples())
    return scan_shard(path, media), skipped
