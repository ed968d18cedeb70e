"""Any source to the items of each split."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from gatepool.data.sources import yt8m
from gatepool.data.sources.folders import read_class_folders
from gatepool.data.sources.item import Item
from gatepool.data.sources.table import read_table
from gatepool.data.splits import splits_of_shards
from gatepool.errors import GatepoolError, some
from gatepool.parallel import beat
from gatepool.storage import Location, names_in, stamp, walk

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_FILES_AT_ONCE = 16


def list_source(
    source: Location, split: str | None, labels: Sequence[str], separator: str | None
) -> dict[str, list[Item]]:
    file = stamp(source)
    if not file and not names_in(source):
        raise GatepoolError(f"{source}: no such file, and no folder with files in it")
    splits: dict[str, list[Item]] = {}
    if file and source.suffix.lower() in _TABLE_SUFFIXES:
        splits = {name: [*items] for name, items in read_table(source, split, labels, separator).items()}
    else:
        if labels or separator is not None:
            raise GatepoolError(f"{source}: --labels and --separator are for CSV and TSV tables")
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
            raise GatepoolError(f"{source}: pack reads a .csv or .tsv table, class folders or .tfrecord files")
    if empty := [name for name, items in splits.items() if not items]:
        raise GatepoolError(f"{source}: there are no records for {some(empty)}")
    # Training's classes come first, so that the ids do not depend on which other splits are there.
    return dict(sorted(splits.items(), key=lambda entry: (entry[0] != "train", entry[0])))
