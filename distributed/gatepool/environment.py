"""What launchers and ranks both need to know, without torch."""

import signal
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import psutil

from gatepool.errors import GatepoolError

STORE_VARIABLE = "GATEPOOL_STORE"
"""A file at which the ranks of one machine meet, in place of a TCP store."""
STOP_SIGNALS = (signal.SIGTERM, signal.SIGUSR1)
"""Each makes training save and exit with 128 plus its number."""


@contextmanager
def handling(numbers: Sequence[int], handler: Callable[[int, Any], None] | signal.Handlers) -> Iterator[None]:
    """This does nothing outside the main thread, which alone can take signals."""
    is_main = threading.current_thread() is threading.main_thread()
    earlier = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, before in earlier.items():
            signal.signal(number, before or signal.SIG_DFL)


class Route(NamedTuple):
    address: str
    interface: str
    is_local: bool
    """Whether the other end is this machine."""


def route_to(host: str) -> Route:
    """This machine's end of a connection to `host`. Nothing is sent."""
    try:
        family, kind, _, _, target = socket.getaddrinfo(host, 1, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)
            own = probe.getsockname()[0]
    except OSError as error:
        raise GatepoolError(f"{host} cannot be reached: {error.strerror}") from None
    interface = {each.address: name for name, entries in psutil.net_if_addrs().items() for each in entries}[own]
    return Route(own, interface, own == target[0] or interface == "lo")
