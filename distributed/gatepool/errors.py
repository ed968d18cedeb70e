from collections.abc import Iterable
from difflib import get_close_matches
from signal import Signals


class GatepoolError(Exception):
    """A problem that the user can mend. Its message is one line that names the thing and the cause."""


class DamagedError(GatepoolError):
    """A stored file is not what was written."""


class Stopped(BaseException):
    """A signal ended the work, after it was saved. Like KeyboardInterrupt, this passes `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal = Signals(signal_number)


def is_lost_peer(error: BaseException) -> bool:
    """Whether this is only how gloo or NCCL says that another rank has gone."""
    return isinstance(error, RuntimeError) and ("by peer" in str(error) or "remote process exited" in str(error))


def unknown(kind: str, name: str, known: Iterable[str]) -> GatepoolError:
    """The error for a name that does not exist, with the nearest one that does."""
    known = list(known)
    nearest = [each for each in known if each.endswith(f".{name}")] or get_close_matches(name, known, n=1)
    hint = f"did you mean {nearest[0]!r}?" if nearest else f"choose from {some(known, 12)}"
    return GatepoolError(f"unknown {kind} {name!r}: {hint}")


def some(items: Iterable[object], most: int = 3) -> str:
    """The first few items, for a message."""
    names = [str(item) for item in items]
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
