"""Corrupt samples: each is named, and too many stop the work."""

import logging
from collections.abc import Iterable

from gatepool.errors import GatepoolError

log = logging.getLogger(__name__)

_FEWEST_TO_JUDGE = 1000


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
