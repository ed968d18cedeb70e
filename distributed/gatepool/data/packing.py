"""`gatepool pack`: a table, class folders or TFRecords to a dataset."""

import logging
import random
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import ValidationError

from gatepool.data.classes import assign_ids, numbered, read_class_file
from gatepool.data.manifest import MANIFEST, Manifest
from gatepool.data.sources import yt8m
from gatepool.data.sources.folders import list_files, read_class_folders
from gatepool.data.sources.item import FileItem, Item
from gatepool.data.sources.table import read_table
from gatepool.data.splits import split_name, splits_of_shards
from gatepool.data.writing import add_split, labels_in, write_shards
from gatepool.errors import GatepoolError, some
from gatepool.files import LOCK, locked
from gatepool.schema import MediaSettings

log = logging.getLogger(__name__)

_STAGING = ".packing"
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def pack(
    source: str | Path,
    out: str | Path,
    *,
    split: str | None = None,
    labels: str | Sequence[str] = (),
    separator: str | None = None,
    classes: str | Path | None = None,
    fps: float | None = None,
    short_side: int | None = None,
    video: str | None = None,
    skip_bad: bool = False,
    workers: int | None = None,
) -> Manifest:
    """Write `source` into the dataset `out`, or add its splits to it. On failure `out` is as it was."""
    out, labels = Path(out), [labels] if isinstance(labels, str) else labels
    splits = _list_source(Path(source), None if split is None else split_name(split), labels, separator)
    with _staging(out) as staging:
        manifest = Manifest.read(out / MANIFEST) if (out / MANIFEST).exists() else Manifest()
        if taken := sorted(splits.keys() & manifest.splits.keys()):
            raise GatepoolError(f"{out} already has the split {taken[0]!r}: name another with --split")
        _apply_media(manifest, out, fps=fps, short_side=short_side, video=video)
        if classes is not None:
            _apply_class_file(manifest, out, Path(classes))
        _number_labels(manifest, splits)

        for name, items in splits.items():
            random.Random(0).shuffle(items)
            scans, skipped = write_shards(staging, name, items, manifest.media, skip_bad=skip_bad, workers=workers)
            if len(skipped) == len(items):
                raise GatepoolError(f"nothing in the split {name!r} could be read; for one: {skipped[0]}")
            ids = {label: int(label) for label in labels_in(scans)}
            if ids and isinstance(items[0], yt8m.Record):
                manifest.classes = numbered(manifest.classes, max(ids.values()))
            add_split(manifest, staging, name, scans, ids)
            manifest.skipped += skipped
            for reason in skipped:
                log.warning("skipped %s", reason)

        for file in staging.iterdir():
            file.replace(out / file.name)
        manifest.write(out / MANIFEST)
    return manifest


def _list_source(
    source: Path, split: str | None, labels: Sequence[str], separator: str | None
) -> dict[str, list[Item]]:
    if not source.exists():
        raise GatepoolError(f"{source}: no such file or folder")
    splits: dict[str, list[Item]] = {}
    if source.is_file() and source.suffix.lower() in _TABLE_SUFFIXES:
        splits = {name: [*items] for name, items in read_table(source, split, labels, separator).items()}
    else:
        if labels or separator is not None:
            raise GatepoolError(f"{source}: --labels and --separator are for CSV and TSV tables")
        root, files = (source, list_files(source)) if source.is_dir() else (source.parent, [source])
        if records := [path for path in files if path.suffix.lower() in yt8m.SUFFIXES]:
            names = [split] * len(records) if split else splits_of_shards(records, root)
            for path, name in zip(records, names, strict=True):
                splits.setdefault(name, []).extend(yt8m.list_records(path))
        elif source.is_dir():
            splits = {name: [*items] for name, items in read_class_folders(root, files, split).items()}
        else:
            raise GatepoolError(f"{source}: pack reads a .csv or .tsv table, class folders or .tfrecord files")
    if empty := [name for name, items in splits.items() if not items]:
        raise GatepoolError(f"{source}: there are no records for {some(empty)}")
    # Training's classes come first, so that the ids do not depend on which other splits are there.
    return dict(sorted(splits.items(), key=lambda entry: (entry[0] != "train", entry[0])))


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    if out.is_file():
        raise GatepoolError(f"{out} is a file; a dataset is a folder")
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    staging = out / _STAGING
    # A staging folder marks what a killed pack left behind, which may be overwritten.
    ours = (out / MANIFEST).exists() or staging.exists()
    if not created and not ours and any(path.name != LOCK for path in out.iterdir()):
        raise GatepoolError(f"{out} is neither empty nor a dataset: choose a new folder")
    out.mkdir(parents=True, exist_ok=True)
    try:
        with locked(out):
            shutil.rmtree(staging, ignore_errors=True)
            staging.mkdir()
            try:
                yield staging
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except BaseException:
        with suppress(OSError):
            for folder in created:
                (folder / LOCK).unlink(missing_ok=True)
                folder.rmdir()
        raise


def _apply_media(manifest: Manifest, out: Path, **options: object) -> None:
    given = {name: value for name, value in options.items() if value is not None}
    try:
        media = MediaSettings.model_validate(manifest.media.model_dump() | given)
    except ValidationError as error:
        first = error.errors()[0]
        raise GatepoolError(f"{first['loc'][0]} {first['input']}: {first['msg']}") from None
    if manifest.splits and media != manifest.media:
        raise GatepoolError(f"{out} was packed with {manifest.media}, and its splits must agree")
    manifest.media = media


def _apply_class_file(manifest: Manifest, out: Path, path: Path) -> None:
    listed, known = read_class_file(path), manifest.classes
    unnamed = known.numeric and not known.fixed and len(known.names) <= len(listed.names)
    if not unnamed and listed.names[: len(known.names)] != known.names:
        raise GatepoolError(f"{path} would renumber the classes that {out} already has")
    manifest.classes = listed.model_copy(update={"numeric": known.numeric})


def _number_labels(manifest: Manifest, splits: dict[str, list[Item]]) -> None:
    """Put class ids in place of the files' labels. Records hold ids already."""
    by_split = [[item for item in items if isinstance(item, FileItem) and item.labels] for items in splits.values()]
    for items in by_split:
        labels = {str(label) for item in items for label in item.labels or []}
        manifest.classes, ids = assign_ids(manifest.classes, labels)
        for item in items:
            item.labels = sorted({ids[str(label)] for label in item.labels or []})
