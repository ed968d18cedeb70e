"""Split names, and the part of `train` that stands in where a dataset has no validation split."""

import hashlib
import re
import unicodedata
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from gatepool.errors import GatepoolError
from gatepool.schema import NO_LABEL
from gatepool.storage import Location

HELD_OUT_SHARE = 0.1
_MOST_OF_A_CLASS = 1 / 3
_SPELLINGS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    "eval": "eval",
}


def split_name(text: str) -> str:
    name = unicodedata.normalize("NFKC", text).strip().lower()
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise GatepoolError(f"{text!r} cannot name a split: use letters, digits, '-' and '_'")
    return _SPELLINGS.get(name, name)


def usual_split(word: str) -> str | None:
    return _SPELLINGS.get(word.lower())


def splits_of_shards(paths: Sequence[Location], root: Location) -> list[str]:
    """The split that a folder below `root` or the file's name gives each. The rest are `root`'s, or `train`."""
    named = []
    for path in paths:
        # YouTube-8M appends two characters of any kind, as in `trainAb.tfrecord`.
        words = [*path.parent.parts[len(root.parts) :], path.stem[:-2], *re.findall(r"[a-zA-Z]+", path.name)]
        named.append(next(filter(None, map(usual_split, words)), None))
    if "train" in named and None in named:
        raise GatepoolError(
            f"{paths[named.index(None)]} names no split, though others do: put it in train/, val/ or test/"
        )
    rest = None if any(named) else usual_split(root.name)
    return [name or rest or "train" for name in named]


def group_hash(group: str) -> int:
    return int.from_bytes(hashlib.blake2b(group.encode(), digest_size=8).digest(), "little")


def held_out(groups: NDArray[np.uint64], labels: Callable[[], NDArray[np.int64]]) -> NDArray[np.bool_]:
    """Mark whole groups, lowest hash first, up to a tenth of the samples and never all of them.

    Where it can, this passes over a group that has much of a class, which training could then hardly learn.
    """
    count = max(1, round(len(groups) * HELD_OUT_SHARE))
    marked = _lowest(groups, groups, count)
    if len(np.unique(groups[marked])) == marked.sum():
        return marked
    allowed = ~np.isin(groups, _bulky(groups, labels()))
    return allowed & _lowest(groups, groups[allowed], count) if allowed.any() else marked


def _lowest(groups: NDArray[np.uint64], among: NDArray[np.uint64], count: int) -> NDArray[np.bool_]:
    if not len(among):
        return np.zeros(len(groups), bool)
    boundary = np.partition(among, last := min(count, len(among)) - 1)[last]
    marked: NDArray[np.bool_] = (
        groups <= boundary if (among > boundary).any() or len(among) < len(groups) else groups < boundary
    )
    return marked


def _bulky(groups: NDArray[np.uint64], labels: NDArray[np.int64]) -> NDArray[np.uint64]:
    names, numbers = np.unique(groups, return_inverse=True)
    rows, _ = real = np.nonzero(labels != NO_LABEL)
    totals = np.bincount(labels[real], minlength=1)
    pairs, counts = np.unique(numbers[rows] * len(totals) + labels[real], return_counts=True)
    bulky: NDArray[np.uint64] = names[
        pairs[counts > np.maximum(1, _MOST_OF_A_CLASS * totals[pairs % len(totals)])] // len(totals)
    ]
    return bulky
