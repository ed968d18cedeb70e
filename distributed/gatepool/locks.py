"""One writer for a folder. A killed job never blocks its successor."""

import errno
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from upath import UPath

from gatepool.errors import GatepoolError
from gatepool.storage import Location, is_web, names_in, persistently, read_bytes, remove

LOCK = ".lock"
LEASE_SECONDS = 15.0
_RENEWALS = 8

Confirm = Callable[[], None]
"""Raises if the lock has been lost."""


def locked(folder: Location, *, wait: bool = False) -> AbstractContextManager[Confirm]:
    if is_web(folder):
        raise PermissionError(None, "a web server cannot be written to", str(folder))
    return _file_lock(folder, wait) if isinstance(folder, Path) else _lease(folder, wait)


def _busy(folder: Location) -> GatepoolError:
    return GatepoolError(f"another process is writing {folder}")


@contextmanager
def _file_lock(folder: Path, wait: bool) -> Iterator[Confirm]:
    """The operating system ends this lock with its process."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, blocking=wait, thread_local=False, fallback_to_soft=False)
    try:
        lock.acquire()
    except Timeout:
        raise _busy(folder) from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK):
            raise
        raise OSError(
            error.errno, "its file system has no locks; on Lustre, mount with -o flock", str(folder)
        ) from error
    try:
        yield lambda: None
    finally:
        lock.release()


@contextmanager
def _lease(folder: UPath, wait: bool) -> Iterator[Confirm]:
    """The holder keeps rewriting `.lock/N`, and empties it at the end. Whoever finds it empty, or sees it stand
    still, takes over by creating `.lock/N+1`, which the store lets only one do. No clocks are compared."""
    while (own := _take_over(folder / LOCK)) is None:
        if not wait:
            raise _busy(folder)
    done = threading.Event()

    def renew() -> None:
        for renewal in count(1):
            if done.wait(LEASE_SECONDS / _RENEWALS):
                return
            with suppress(GatepoolError, OSError):  # `confirm` finds out if this has cost the lease.
                _put(own, b"%d" % renewal)

    def confirm() -> None:
        if names_in(own.parent)[-1:] != [own.name]:
            raise GatepoolError(f"another process has taken over {folder}")

    renewer = threading.Thread(target=renew, name="gatepool-lease", daemon=True)
    renewer.start()
    try:
        yield confirm
    finally:
        done.set()
        renewer.join()
        with suppress(GatepoolError, OSError):
            _put(own, b"")


def _take_over(leases: UPath) -> UPath | None:
    earlier = names_in(leases)
    try:
        if earlier and _is_renewed(leases / earlier[-1]):
            return None
        own = leases / f"{int(earlier[-1]) + 1 if earlier else 0:09d}"
        _put(own, b"0", mode="create")
    except FileExistsError:
        return None
    if names_in(leases)[-1] != own.name:  # That number had been taken, passed on and removed meanwhile.
        return None
    for name in earlier:
        remove(leases / name)
    return own


def _is_renewed(lease: UPath) -> bool:
    try:
        first = read_bytes(lease)
        for _ in range(2 * _RENEWALS if first else 0):
            time.sleep(LEASE_SECONDS / (2 * _RENEWALS))
            if (now := read_bytes(lease)) != first:
                return bool(now)
    except FileNotFoundError:  # A successor has removed it.
        return True
    return False


def _put(lease: UPath, content: bytes, mode: str = "overwrite") -> None:
    persistently(lease, lambda: lease.fs.pipe_file(lease.path, content, mode=mode))
