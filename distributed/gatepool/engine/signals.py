"""SIGTERM or SIGUSR1 on any rank stops them all at one step."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
import torch.distributed as dist

from gatepool.environment import STOP_SIGNALS
from gatepool.parallel import world_size

_POLL_SECONDS = 0.5

_received: list[int] = []


@contextmanager
def noting_signals() -> Iterator[None]:
    """Only the main thread can take signals."""
    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    earlier = {number: signal.signal(number, lambda number, _: _received.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler or signal.SIG_DFL)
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
        dist.all_reduce(answers, dist.ReduceOp.MAX)
        number, elapsed = answers.tolist()
        self._stride = self._left = max(1, min(2 * self._stride, int(self._stride * _POLL_SECONDS / elapsed)))
        self._asked = time.monotonic()
        return int(number)
