"""Any source to the items of each split."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from gatepool.data.sources import yt8m
from gatepool.data.sources.columns import Columns
from gatepool.data.sources.delimited import TABLE_SUFFIXES
from gatepool.data.sources.folders import read_class_folders
from gatepool.data.sources.item import Item
from gatepool.data.sources.layouts import read_layout
from gatepool.data.sources.parquet import read_parquet
from gatepool.data.sources.samples import spool_samples
from gatepool.data.sources.table import read_table
from gatepool.data.splits import splits_of_shards
from gatepool.errors import GatepoolError, some
from gatepool.parallel import beat
from gatepool.storage import Location, locate, names_in, stamp, walk

_FILES_AT_ONCE = 16


Source = str | Location | Iterable[Mapping[str, Any]]


def list_source(
    source: Source, spool: Path, split: str | None, columns: Columns, media: Location | None
) -> dict[str, list[Item]]:
    """Samples that are no files of their own are written to `spool`."""
    splits: Mapping[str, Sequence[Item]]
    if not isinstance(source, str | Location):
        splits = spool_samples(source, spool, split, columns)
    elif (path := locate(source).absolute()).suffix.lower() == ".parquet":
        splits = spool_samples(read_parquet(path, columns), spool, split, replace(columns, captions=()))
    elif layout := read_layout(path, split, media):
        if replace(columns, captions=()):
            raise GatepoolError(f"{path} is a public layout, so leave out --labels, --targets, --separator and --text")
        splits, media = layout, None
    else:
        splits = _list_files(path, split, columns)
    if media is not None:
        raise GatepoolError("--media is for public layouts; a table's paths are relative to the table")
    # Training's classes come first, so that the ids do not depend on which other splits are there.
    return {name: list(splits[name]) for name in sorted(splits, key=lambda name: (name != "train", name))}


def _list_files(source: Location, split: str | None, columns: Columns) -> dict[str, list[Item]]:
    file = stamp(source)
    if not file and not names_in(source):
        raise GatepoolError(f"{source}: no such file, and no folder with files in it")
    splits: dict[str, list[Item]] = {}
    if file and source.suffix.lower() in (*TABLE_SUFFIXES, ".txt"):
        splits = {name: [*items] for name, items in read_table(source, split, columns).items()}
    else:
        if columns:
            raise GatepoolError(f"{source}: --labels, --targets, --separator, --text and --captions are for tables")
        root, files = (source.parent, {source: file}) if file else (source, walk(source))
        if records := [path for path in files if path.suffix.lower() in yt8m.SUFFIXES]:
            names = [split] * len(records) if split else splits_of_shards(records, root)
            with ThreadPoolExecutor(_FILES_AT_ONCE) as pool:
                for name, found in zip(
                    names, pool.map(yt8m.list_records, records, map(files.__getitem__, records)), strict=True
                ):
                    beat("listing records")
                    splits.setdefault(name, []).extend(found)
        elif not file:
            splits = {name: [*items] for name, items in read_class_folders(root, files, split).items()}
        else:
            raise GatepoolError(
                f"{source}: pack reads a CSV, workbook or Parquet table, class folders, TFRecords or a public layout"
            )
    if empty := [name for name, items in splits.items() if not items]:
        raise GatepoolError(f"{source}: there are no records for {some(empty)}")
    return splits
