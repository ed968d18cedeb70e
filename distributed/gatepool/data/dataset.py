"""An opened dataset and its splits."""

import hashlib
import json
import logging
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gatepool.data.foreign import PIPE, cache_folder, index_tars
from gatepool.data.index import Index, Integers, index_digest
from gatepool.data.manifest import MANIFEST, Manifest, SplitEntry
from gatepool.data.splits import held_out, split_name
from gatepool.errors import GatepoolError, unknown
from gatepool.locks import locked
from gatepool.schema import CAPTION, SLOTS, TARGETS, Modality, Schema
from gatepool.storage import Location, local_copy, locate, replacing, stamp, stamps

log = logging.getLogger(__name__)

_FLAGS = {"labels": "labelled", "captions": "captioned", "slots": "slotted"}
_WHERE_FROM = {
    "labels": "in tars they are 'cls' or 'labels.json'",
    "captions": "pack them with --captions COLUMN",
    "slots": "pack a table with a --labels COLUMN for each part of the sentence, in order",
}


@dataclass(frozen=True)
class Split:
    """Some rows of an index."""

    name: str
    manifest: Manifest
    index: Index
    shards: list[Location]
    rows: Integers
    withholds_labels: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def is_local(self) -> bool:
        return isinstance(self.shards[0], Path)

    def subset(self, size: int | None) -> "Split":
        """At most `size` samples, the same for every seed."""
        if size is None or size >= len(self):
            return self
        return replace(self, rows=np.sort(np.random.default_rng(0).choice(self.rows, size, replace=False)))

    def unlabelled(self) -> "Split":
        return replace(self, rows=self.rows[~self.index.labelled[self.rows]])

    def require(self, needs: Sequence[str], *, quietly: bool = False) -> "Split":
        """The samples that have all of these "labels", "captions" and "slots", of which there must be some."""
        kept = self
        for need in needs:
            before, has = len(kept), getattr(self.index, _FLAGS[need])
            if not len(kept := replace(kept, rows=kept.rows[has[kept.rows]])):
                raise GatepoolError(f"the split {self.name!r} has no {need}; {_WHERE_FROM[need]}")
            if before > len(kept) and not quietly:
                log.warning("leaving out %d samples of %r that have no %s", before - len(kept), self.name, need[:-1])
        return kept

    def by_caption(self, at_once: int) -> "Split":
        """Each sample as many times as it takes to draw all its captions."""
        counts = self.index.locations(CAPTION).lengths[self.rows]
        return replace(self, rows=self.rows.repeat(np.maximum(1, -(-counts // at_once))))

    def slots(self) -> list[dict[str, str]]:
        return [json.loads(own[0]) for own in self.index.texts(SLOTS, self.rows)]

    def available(self) -> dict[str, Modality]:
        """The modalities that these samples have. Where pictures are all stills, an encoder keeps their grid."""
        found = {}
        for name, modality in self.manifest.modalities.items():
            if name not in (TARGETS, SLOTS) and (
                longest := self.index.locations(name).lengths[self.rows].max(initial=0)
            ):
                is_still = modality.kind == "pictures" and longest == 1
                found[name] = modality.model_copy(update={"grid": None}) if is_still else modality
        return found

    def modalities(self, chosen: Sequence[str] | None, *, captions_apart: bool = False) -> dict[str, Modality]:
        """A model's inputs. Captions may give a label away, so they are one only if they are chosen."""
        available = self.available()
        for name in set(chosen or ()) - available.keys():
            raise unknown("modality", name, available)
        names = set(chosen or available)
        if captions_apart or not chosen:
            if names > {CAPTION} and not captions_apart:
                log.info("the captions are no input unless you add modalities=%s", ",".join(sorted(names)))
            names.discard(CAPTION)
        if not names:
            raise GatepoolError(f"the split {self.name!r} has only captions; to classify those, add modalities=caption")
        return {name: available[name] for name in sorted(names)}

    def schema(self, modalities: dict[str, Modality]) -> Schema:
        """What a model trained on these samples takes and predicts."""
        return Schema(
            modalities=modalities,
            classes=self.manifest.classes,
            media=self.manifest.media,
            class_counts=self.index.class_counts(self.rows, len(self.manifest.classes.names)).tolist(),
            samples=len(self),
            has_one_label=bool((self.index.label_counts(self.rows) == 1).all()),
            targets=dict.fromkeys(self.manifest.targets, (0.0, 1.0)),
        )

    def describe(self, row: int) -> str:
        return f"{self.shards[self.index.shards[row]]}, sample {self.index.key(row)!r}"


def is_packed(location: str) -> bool:
    return not location.startswith(PIPE) and stamp(locate(location) / MANIFEST) is not None


class Dataset:
    """A folder that `pack` wrote, or any WebDataset tars."""

    def __init__(self, location: str | Location) -> None:
        self.location = str(location)
        self.folder = locate(location) if is_packed(self.location) else index_tars(self.location)
        self._stored: dict[str, Split] = {}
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
        annotated = np.flatnonzero(whole.index.labelled | whole.index.captioned)
        chosen = np.zeros(len(whole), bool)
        chosen[annotated] = held_out(whole.index.groups[annotated], lambda: whole.index.labels(annotated))
        return replace(whole, name=name, rows=whole.rows[chosen == (name == "val")])

    def stored(self, name: str) -> Split:
        """A split as it lies on disk, with nothing held out."""
        if name not in self.manifest.splits:
            raise GatepoolError(f"{self.location}: {unknown('split', name, self.manifest.splits)}")
        if name not in self._stored:
            entry = self.manifest.splits[name]
            shards, index = self._checked_shards(entry), Index(self._local_index(entry))
            self._stored[name] = Split(name, self.manifest, index, shards, np.arange(len(index)))
        return self._stored[name]

    def _checked_shards(self, entry: SplitEntry) -> list[Location]:
        shards = [locate(shard.path) if "://" in shard.path else self.folder / shard.path for shard in entry.shards]
        found = stamps(shards)
        for path, shard in zip(shards, entry.shards, strict=True):
            if path not in found:
                raise GatepoolError(f"{path} is missing")
            if found[path].size != shard.size:
                raise GatepoolError(
                    f"{path} has {found[path].size:,} bytes, but had {shard.size:,} when it was indexed"
                )
        return shards

    def _local_index(self, entry: SplitEntry) -> Path:
        """An index is mapped into memory, so a remote one is downloaded, once for all who share a cache."""
        index = self.folder / entry.index
        if isinstance(index, Path):
            return index
        cached = cache_folder() / "indexes" / f"{entry.digest}.arrow"
        with locked(cached.parent, wait=True):
            if not cached.exists():
                with local_copy(index) as copy, replacing(cached) as temporary:
                    if index_digest(copy) != entry.digest:
                        raise GatepoolError(f"{index} is damaged: it is not the index that the manifest names")
                    shutil.move(copy, temporary)
        return cached

    def fingerprint(self) -> str:
        """Changes with the training or validation samples, and not when another split is added."""
        splits = [entry for name, entry in sorted(self.manifest.splits.items()) if name in ("train", "val")]
        return hashlib.sha256("".join(entry.identity for entry in splits).encode()).hexdigest()[:32]
