"""SIGTERM or SIGUSR1 on any rank stops them all at one step."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from gatepool.parallel import max_over_ranks, world_size
from gatepool.signals import STOP_SIGNALS, handling

_POLL_SECONDS = 0.5

_received: list[int] = []


@contextmanager
def noting_signals() -> Iterator[None]:
    try:
        with handling(STOP_SIGNALS, lambda number, _: _received.append(number)):
            yield
    finally:
        _received.clear()


def received() -> int:
    """The signal that has reached this rank, or 0."""
    return max(_received, default=0)


class StopPoll:
    """Asking waits for the device, so the ranks ask about twice a second, at steps that they have agreed on."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._stride, self._left, self._asked = device, 1, 1, time.monotonic()

    def after_step(self) -> int:
        """The same on every rank: a signal that any has received, or 0."""
        if world_size() == 1:
            return received()
        self._left -= 1
        if self._left:
            return 0
        answers = torch.tensor([received(), time.monotonic() - self._asked], device=self._device)
        number, elapsed = max_over_ranks(answers).tolist()
        self._stride = self._left = max(1, min(2 * self._stride, int(self._stride * _POLL_SECONDS / elapsed)))
        self._asked = time.monotonic()
        return int(number)
