"""Sample order and augmentation as pure functions of the seed and the position in an endless stream."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from gatepool.data.index import Integers

_BLOCK_ORDER, _WINDOW_ORDER, _DRAWS = range(3)


class SampleOrder:
    """Positions `e * count` up to `(e + 1) * count` are epoch `e`, and hold every sample once.

    Each epoch shuffles blocks of neighbouring samples, then the samples within a window of blocks. Reads
    stay near each other on disk, and memory is one number a block.
    """

    def __init__(self, count: int, seed: int, block: int = 32, window: int = 512) -> None:
        self._count, self._seed, self._block, self._window = count, seed, block, window * block
        self._blocks = lru_cache(2)(self._shuffled_blocks)
        self._samples = lru_cache(4)(self._shuffled_window)

    def take(self, position: int, count: int) -> Integers:
        parts = []
        while count:
            epoch, place = divmod(position, self._count)
            window, start = divmod(place, self._window)
            parts.append(self._samples(epoch, window)[start : start + count])
            position, count = position + len(parts[-1]), count - len(parts[-1])
        return np.concatenate(parts)

    def _shuffled_blocks(self, epoch: int) -> tuple[Integers, Integers]:
        """Each block's first sample, and the place in the epoch where the block begins."""
        starts = np.arange(0, self._count, self._block)
        np.random.default_rng([self._seed, _BLOCK_ORDER, epoch]).shuffle(starts)
        sizes = np.minimum(self._block, self._count - starts)
        return starts, sizes.cumsum() - sizes

    def _shuffled_window(self, epoch: int, window: int) -> Integers:
        starts, places = self._blocks(epoch)
        span = np.arange(window * self._window, min((window + 1) * self._window, self._count))
        blocks = places.searchsorted(span, side="right") - 1
        samples = starts[blocks] + span - places[blocks]
        return np.random.default_rng([self._seed, _WINDOW_ORDER, epoch, window]).permutation(samples)


def draws(seed: int, stream: int, position: int, count: int, each: int) -> NDArray[np.float64]:
    """[count, each] uniform numbers. A position's row is the same whichever batch it falls in."""
    bits = np.random.PCG64([seed, _DRAWS, stream])
    return np.random.Generator(bits.advance(position * each)).random((count, each))
