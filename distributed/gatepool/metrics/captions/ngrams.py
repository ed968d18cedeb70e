"""BLEU and CIDEr-D on arrays. An n-gram is a 64-bit hash of its word ids, and a table is sorted keys."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Sentence = Sequence[int]
Array = NDArray[Any]

_ORDERS, _LENGTH_SIGMA = 4, 6


def _hashed(hashes: Array, numbers: Array) -> Array:
    """Two rounds of SplitMix64's mixing."""
    once = (hashes + numbers.astype(np.uint64) + 1) * np.uint64(0xBF58476D1CE4E5B9)
    twice = (once ^ (once >> 29)) * np.uint64(0x94D049BB133111EB)
    mixed: Array = twice ^ (twice >> 32)
    return mixed


def _looked_up(keys: Array, values: Array, wanted: Array, default: float) -> Array:
    if not len(keys):
        return np.full(len(wanted), default)
    places = keys.searchsorted(wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, values[places], default)


class _NGrams(NamedTuple):
    """A row for each distinct n-gram of each sentence, sorted by `keys`, which joins the two."""

    keys: Array
    hashes: Array
    sentences: Array
    orders: Array
    counts: Array
    lengths: Array
    """Of the sentences."""

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> Self:
        lengths = np.fromiter(map(len, sentences), np.int64)
        words, owners = np.fromiter(chain.from_iterable(sentences), np.int64), np.arange(len(lengths)).repeat(lengths)
        starts, hashes, found = np.arange(len(words)), np.zeros(len(words), np.uint64), []
        room = lengths.cumsum()[owners] - starts
        for order in range(_ORDERS):
            fits = room[starts] > order
            starts = starts[fits]
            hashes = _hashed(hashes[fits], words[starts + order])
            found.append((hashes, owners[starts], np.full(len(starts), order, np.int8)))
        hashes, owners, orders = map(np.concatenate, zip(*found, strict=True))
        keys, first, counts = np.unique(_hashed(hashes, owners), return_index=True, return_counts=True)
        return cls(keys, hashes[first], owners[first], orders[first], counts, lengths)

    def norms(self, weights: Array) -> Array:
        """[sentences, orders]"""
        squares = np.bincount(self.sentences * _ORDERS + self.orders, weights**2, len(self.lengths) * _ORDERS)
        return np.sqrt(squares).reshape(-1, _ORDERS)


def _of_references(references: Sequence[Sequence[Sentence]]) -> tuple[_NGrams, Array, Array]:
    """Their n-grams, each row's key within its item, and each item's number of references."""
    grams, sizes = _NGrams.of(list(chain.from_iterable(references))), np.fromiter(map(len, references), np.int64)
    return grams, _hashed(grams.hashes, np.arange(len(sizes)).repeat(sizes)[grams.sentences]), sizes


def bleu(candidates: Sequence[Sentence], references: Sequence[Sequence[Sentence]]) -> list[float]:
    """BLEU-1 to 4."""
    said, (wanted, item_keys, _) = _NGrams.of(candidates), _of_references(references)
    greatest_first = np.lexsort((-wanted.counts, item_keys))
    allowed = _looked_up(item_keys[greatest_first], wanted.counts[greatest_first], said.keys, 0)
    matched, all_said = (
        np.bincount(said.orders, each, _ORDERS) for each in (np.minimum(said.counts, allowed), said.counts)
    )
    closest = sum(
        min((abs(len(each) - len(words)), len(each)) for each in own)[1]
        for words, own in zip(candidates, references, strict=True)
    )
    brevity = np.exp(min(0, 1 - (closest + 1e-9) / (said.lengths.sum() + 1e-15)))
    return list(brevity * np.cumprod((matched + 1e-15) / (all_said + 1e-9)) ** (1 / np.arange(1, _ORDERS + 1)))


class CiderD:
    """Weighs n-grams by how few of these items' references have them. The references are prepared once."""

    def __init__(self, references: Sequence[Sequence[Sentence]]) -> None:
        grams, item_keys, self._sizes = _of_references(references)
        self._hashes, items = np.unique(grams.hashes[np.unique(item_keys, return_index=True)[1]], return_counts=True)
        self._unseen = np.log(len(references))
        self._rarity = self._unseen - np.log(items)
        self._keys, self._weights, self._lengths = grams.keys, self._weighed(grams), grams.lengths
        self._norms, self._first = grams.norms(self._weights), self._sizes.cumsum() - self._sizes

    def __deepcopy__(self, memo: object) -> Self:
        return self  # It never changes, and may be large.

    def scores(self, candidates: Sequence[Sentence], items: Sequence[int] | Array) -> Array:
        """Of each candidate, against the references of its item."""
        grams, sizes, first = _NGrams.of(candidates), self._sizes[items], self._first[items]
        weights = self._weighed(grams)
        said, place = _repeated(sizes)  # A pair for each candidate and reference,
        row, row_place = _repeated(sizes[grams.sentences])  # and each of the pair's n-grams.
        wanted, pair = first[said] + place, (sizes.cumsum() - sizes)[grams.sentences[row]] + row_place

        theirs = _looked_up(self._keys, self._weights, _hashed(grams.hashes[row], wanted[pair]), 0)
        shared = np.minimum(weights[row], theirs) * theirs
        products = np.bincount(pair * _ORDERS + grams.orders[row], shared, len(said) * _ORDERS).reshape(-1, _ORDERS)
        norms = grams.norms(weights)[said] * self._norms[wanted]
        gap = np.maximum(grams.lengths[said], 1) - np.maximum(self._lengths[wanted], 1)
        alike = (products / np.where(norms, norms, 1)).mean(1) * np.exp(-(gap**2) / (2 * _LENGTH_SIGMA**2))
        scores: Array = 10 * np.bincount(said, alike, len(sizes)) / np.maximum(sizes, 1)
        return scores

    def _weighed(self, grams: _NGrams) -> Array:
        weights: Array = grams.counts * _looked_up(self._hashes, self._rarity, grams.hashes, self._unseen)
        return weights


def _repeated(counts: Array) -> tuple[Array, Array]:
    """Each index `counts` times, and which of those times it is."""
    indices = np.arange(len(counts)).repeat(counts)
    return indices, np.arange(len(indices)) - (counts.cumsum() - counts)[indices]
