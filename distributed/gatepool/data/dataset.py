"""An opened dataset and its splits."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gatepool.data.foreign import index_tars
from gatepool.data.index import Index, Integers
from gatepool.data.manifest import MANIFEST, Manifest
from gatepool.data.splits import held_out, split_name
from gatepool.errors import GatepoolError, unknown
from gatepool.schema import Schema

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    """Some rows of an index."""

    name: str
    manifest: Manifest
    index: Index
    shards: list[Path]
    rows: Integers

    def __len__(self) -> int:
        return len(self.rows)

    def labelled(self) -> "Split":
        return replace(self, rows=self.rows[self.index.labelled[self.rows]])

    def require_labels(self) -> "Split":
        """The labelled samples, of which there must be some."""
        labelled = self.labelled()
        if not len(labelled):
            raise GatepoolError(f"the split {self.name!r} has no labels; in tars they are 'cls' or 'labels.json'")
        if missing := len(self) - len(labelled):
            log.warning("leaving out %d samples of %r that have no label", missing, self.name)
        return labelled

    def describe(self, row: int) -> str:
        return f"{self.shards[self.index.shards[row]]}, sample {self.index.key(row)!r}"


class Dataset:
    """A folder that `pack` wrote, or any WebDataset tars."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        self.folder = Path(location) if Path(location, MANIFEST).is_file() else index_tars(self.location)
        self.manifest = Manifest.read(self.folder / MANIFEST)

    @property
    def holds_out(self) -> bool:
        """Whether part of `train` stands in for a validation split."""
        return "train" in self.manifest.splits and "val" not in self.manifest.splits

    def split(self, name: str) -> Split:
        name = split_name(name)
        if not (self.holds_out and name in ("train", "val")):
            return self.stored(name)
        whole = self.stored("train")
        labelled = whole.labelled().rows
        chosen = np.zeros(len(whole), bool)
        chosen[labelled] = held_out(whole.index.groups[labelled])
        return replace(whole, name=name, rows=whole.rows[chosen == (name == "val")])

    def stored(self, name: str) -> Split:
        """A split as it lies on disk, with nothing held out."""
        if name not in self.manifest.splits:
            raise GatepoolError(f"{self.location}: {unknown('split', name, self.manifest.splits)}")
        entry = self.manifest.splits[name]
        shards = [self.folder / shard.path for shard in entry.shards]
        for path, shard in zip(shards, entry.shards, strict=True):
            if not path.is_file():
                raise GatepoolError(f"{path} is missing")
            if (size := path.stat().st_size) != shard.size:
                raise GatepoolError(f"{path} has {size:,} bytes, but had {shard.size:,} when it was indexed")
        index = Index(self.folder / entry.index)
        return Split(name, self.manifest, index, shards, np.arange(len(index)))

    def fingerprint(self) -> str:
        """Changes with the training or validation samples, and not when another split is added."""
        digests = [entry.digest for name, entry in sorted(self.manifest.splits.items()) if name in ("train", "val")]
        return hashlib.sha256("".join(digests).encode()).hexdigest()[:32]

    def schema(self, train: Split, modalities: Sequence[str] | None) -> Schema:
        """What a model trained on `train` takes and predicts."""
        available = {
            name: modality
            for name, modality in self.manifest.modalities.items()
            if train.index.locations(name).lengths[train.rows].any()
        }
        for name in modalities or ():
            if name not in available:
                raise unknown("modality", name, available)
        return Schema(
            modalities={name: available[name] for name in sorted(set(modalities or available))},
            classes=self.manifest.classes,
            media=self.manifest.media,
            class_counts=train.index.class_counts(train.rows, len(self.manifest.classes.names)).tolist(),
            samples=len(train),
        )
