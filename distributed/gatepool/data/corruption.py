"""Samples that cannot be read: each is named, and too many stop the work."""

import logging
from collections.abc import Iterable

from gatepool.data.sources.item import FileItem, Item
from gatepool.errors import GatepoolError
from gatepool.storage import MISSING

log = logging.getLogger(__name__)

_FEWEST_TO_JUDGE = _MOST_LISTED = 1000


def refuse_missing(items: Iterable[Item]) -> None:
    missing = (item.path for item in items if isinstance(item, FileItem) and item.stamp == MISSING)
    refuse_unreadable([f"{path}: no such file" for path in missing])


def refuse_unreadable(reasons: list[str]) -> None:
    """List them all, so that they can be mended in one go."""
    for reason in reasons[1:_MOST_LISTED]:
        log.warning("%s", reason)
    if reasons:
        others = f", like {len(reasons) - 1:,} more{' above' * (len(reasons) <= _MOST_LISTED)}" * (len(reasons) > 1)
        raise GatepoolError(f"{reasons[0]}{others}; --skip-bad leaves such files out")


class CorruptSamples:
    """Those met in one split. Give every rank the same reasons, so that they all stop together."""

    def __init__(self, split_size: int, most: float) -> None:
        self._size, self._most = split_size, most
        self._reasons: set[str] = set()

    def add(self, reasons: Iterable[str], samples_read: int) -> None:
        new = sorted(set(reasons) - self._reasons)
        for reason in new:
            log.warning("skipped %s", reason)
        self._reasons.update(new)
        among = min(self._size, max(samples_read, _FEWEST_TO_JUDGE))
        # One sample is too little to go by, however small the split.
        if new and len(self._reasons) > (self._most and max(1, self._most * among)):
            raise GatepoolError(
                f"{len(self._reasons):,} of {among:,} samples are corrupt, past max_corrupt={self._most:g}; "
                f"for one: {new[0]}"
            )
