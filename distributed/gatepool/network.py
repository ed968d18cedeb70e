"""How ranks find each other. Launchers need this too, without torch."""

import socket
from typing import NamedTuple

import psutil

from gatepool.errors import GatepoolError

STORE_VARIABLE = "GATEPOOL_STORE"
"""A file at which the ranks of one machine meet, in place of a TCP store."""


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
