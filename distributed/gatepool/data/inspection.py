"""`gatepool inspect`: what a dataset holds, and what is wrong with it."""

from collections import defaultdict
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.compute as pc

from gatepool.data.dataset import Dataset, Split
from gatepool.errors import some
from gatepool.schema import SAMPLE_RATE, SLOTS, TARGETS

_RARE = 0.05


def inspect(data: str | Path) -> dict[str, Any]:
    dataset = Dataset(data)
    manifest = dataset.manifest
    splits = {name: dataset.stored(name) for name in manifest.splits}
    counts = {name: split.index.class_counts(split.rows, len(manifest.classes.names)) for name, split in splits.items()}

    problems = list(manifest.notes)
    for split in splits.values():
        problems += _split_problems(split)
    for first, second in combinations(splits.values(), 2):
        problems += _overlaps(first, second)
    if "train" in counts:
        untrained = np.flatnonzero((sum(counts.values()) > 0) & (counts["train"] == 0))
        if len(untrained):
            names = some(manifest.classes.names[number] for number in untrained)
            problems.append(f"{len(untrained):,} classes occur only outside train, and count as misses: {names}")
    used, total = np.count_nonzero(sum(counts.values())), len(manifest.classes.names)
    if manifest.classes.numeric and not manifest.classes.fixed and total > 100 + 10 * used:
        problems.append(
            f"numeric labels make {total:,} classes, of which {used:,} occur: list those in a --classes file"
        )
    spellings = defaultdict(set)
    for name in manifest.classes.names if not manifest.classes.fixed else ():
        spellings[name.casefold()].add(name)
    problems += [
        f"classes differ only in case: {some(sorted(names))}" for names in spellings.values() if len(names) > 1
    ]

    return {
        "splits": {name: len(split) for name, split in splits.items()},
        "held_out": len(dataset.split("val")) if dataset.holds_out else 0,
        "shards": sum(len(split.shards) for split in splits.values()),
        "bytes": sum(shard.size for entry in manifest.splits.values() for shard in entry.shards),
        "modalities": {
            name: _modality(name, dataset, list(splits.values()))
            for name in manifest.modalities
            if name not in (TARGETS, SLOTS)
        },
        "targets": manifest.targets,
        "classes": manifest.classes.names,
        "most_labels": max(split.index.most_labels for split in splits.values()),
        "unused_fields": manifest.unused_fields,
        "problems": problems,
    }


def _modality(name: str, dataset: Dataset, splits: list[Split]) -> dict[str, Any]:
    modality = dataset.manifest.modalities[name]
    lengths = np.concatenate([split.index.locations(name).lengths for split in splits])
    present = lengths[lengths > 0]
    unit, scale = {"sound": ("seconds", SAMPLE_RATE), "text": ("texts", 1)}.get(modality.kind, ("frames", 1))
    span = [round(float(value) / scale, 2) for value in np.percentile(present, [0, 50, 100])] if len(present) else []
    facts = modality.model_dump(include={"kind", "width", "dtype"}, exclude_none=True)
    if modality.extractor and modality.extractor.source.pretrained:
        facts["encoder"] = modality.extractor.source.pretrained.name
    return facts | {"samples": len(present), unit: span}


def _split_problems(split: Split) -> list[str]:
    problems = [f"corrupt: {reason}" for reason in split.index.faults(split.rows).values()]
    if unlabelled := np.count_nonzero(~split.index.labelled & ~split.index.captioned):
        problems.append(
            f"{split.name}: {unlabelled:,} samples have no label, so only CMML, JAN and HiGAN learn from them"
        )
    occurrences = split.index.keys.value_counts()
    if repeated := occurrences.field("values").filter(pc.greater(occurrences.field("counts"), 1)).to_pylist():
        problems.append(f"{split.name}: {len(repeated):,} keys occur more than once: {some(repeated)}")
    order = split.index.contents.argsort(kind="stable")
    if len(copies := np.flatnonzero(np.diff(split.index.contents[order]) == 0)):
        pairs = some(f"{split.index.key(order[n + 1])} = {split.index.key(order[n])}" for n in copies[:3])
        problems.append(f"{split.name}: {len(copies):,} samples are duplicates of others, such as {pairs}")
    several = np.flatnonzero((counts := split.index.label_counts(split.rows)) > 1)
    if 0 < len(several) < _RARE * np.count_nonzero(counts == 1) and len(counts) == len(split):
        keys = some(map(split.index.key, several[:3]))
        problems.append(
            f"{split.name}: nearly all samples have one label, but {len(several):,} have more, such as {keys}"
        )
    return problems


def _overlaps(first: Split, second: Split) -> list[str]:
    ours, theirs, problems = first.index, second.index, []
    shares = {
        "share a key or group with": np.isin(theirs.groups, ours.groups),
        "are duplicates of samples in": np.isin(theirs.contents, ours.contents),
    }
    for relation, marked in shares.items():
        if len(shared := np.flatnonzero(marked)):
            keys = some(map(theirs.key, shared[:3]))
            problems.append(f"{len(shared):,} samples of {second.name} {relation} {first.name}, such as {keys}")
    return problems
