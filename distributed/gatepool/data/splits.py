"""Split names, and the part of `train` that stands in where a dataset has no validation split."""

import hashlib
import re
import unicodedata
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from gatepool.errors import GatepoolError
from gatepool.storage import Location

HELD_OUT_SHARE = 0.1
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


def held_out(groups: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Mark whole groups, lowest hash first, up to a tenth of the samples and never all of them."""
    if not len(groups):
        return np.zeros(0, bool)
    last = max(1, round(len(groups) * HELD_OUT_SHARE)) - 1
    boundary = np.partition(groups, last)[last]
    marked: NDArray[np.bool_] = groups <= boundary if boundary < groups.max() else groups < boundary
    return marked
