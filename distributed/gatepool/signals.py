"""The signals that launchers and ranks agree on."""

import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
"""Each makes training save and exit with 128 plus its number."""


@contextmanager
def handling(numbers: Sequence[int], handler: Callable[[int, Any], object] | int) -> Iterator[None]:
    """This does nothing outside the main thread, which alone can take signals."""
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, before in earlier.items():
            signal.signal(number, before or signal.SIG_DFL)
