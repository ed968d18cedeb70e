"""Files on a mounted file system or in an object store, through one set of calls."""

import logging
import os
import re
import shutil
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from stat import S_ISREG
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import tenacity
from upath import UPath

from gatepool.errors import GatepoolError, unknown

log = logging.getLogger(__name__)

Location = Path | UPath
T = TypeVar("T")

SCHEMES = ("s3", "gs", "http", "https")
CONNECTIONS = 64
_CONNECT_SECONDS, _READ_SECONDS = 10, 30
_ATTEMPTS, _FIRST_PAUSE_SECONDS = 7, 0.5
_FINAL_ERRORS = (FileExistsError, FileNotFoundError, PermissionError)


class StorageError(GatepoolError):
    """The store did not answer, or could not be written. Nothing is known to be wrong with what it holds."""


class Stamp(NamedTuple):
    size: int
    version: str
    """Changes when the file is written again."""


MISSING = Stamp(0, "missing")
"""Of a file that a table, a layout or a link names, and that is not there."""


def locate(text: str | Location) -> Location:
    url = re.match(r"(\w+)://", str(text))
    if not url:
        return Path(str(text)).expanduser()
    if url[1] not in SCHEMES:
        raise unknown("kind of URL", url[1], SCHEMES)
    if "@" in urlsplit(str(text)).netloc:
        raise GatepoolError("a password in a URL would be stored with the run: put it in ~/.netrc")
    try:
        location: UPath = UPath(str(text), **_client_options(url[1]))
        _ = location.fs
    except (ImportError, ValueError) as error:
        raise GatepoolError(f"{text}: {error}") from error
    return location


def _client_options(scheme: str) -> dict[str, Any]:
    # Other processes write there too, so a remembered listing would be wrong.
    options: dict[str, Any] = {"use_listings_cache": False}
    if scheme == "s3":
        timeouts = {"connect_timeout": _CONNECT_SECONDS, "read_timeout": _READ_SECONDS}
        client = {"max_pool_connections": CONNECTIONS, "retries": {"total_max_attempts": 1}}
        return options | {"config_kwargs": timeouts | client}
    if scheme == "gs":
        return options | {"requests_timeout": 10 * _READ_SECONDS}
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_READ_SECONDS)
    return options | {"client_kwargs": {"timeout": timeout, "trust_env": True}}


def is_web(location: Location) -> bool:
    """A web server can be neither listed nor written."""
    return isinstance(location, UPath) and location.protocol.startswith("http")


def persistently(location: UPath, request: Callable[[], T]) -> T:
    """Each store has error types of its own, so only a firm answer is final."""

    def cause(state: tenacity.RetryCallState) -> str:
        error = state.outcome and state.outcome.exception()
        error = getattr(error, "__cause__", None) or error
        return f"{location}: {str(error) or type(error).__name__}"

    def give_up(state: tenacity.RetryCallState) -> None:
        raise StorageError(f"{cause(state)} (tried {state.attempt_number} times)")

    location.fs.retries = 1  # s3fs would repeat each attempt 25 times by itself.
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(_ATTEMPTS),
        wait=tenacity.wait_exponential(_FIRST_PAUSE_SECONDS) + tenacity.wait_random(0, _FIRST_PAUSE_SECONDS),
        before_sleep=lambda state: log.warning("%s; trying again", cause(state)),
        retry_error_callback=give_up,
    )
    try:
        return retrying(request)
    except _FINAL_ERRORS as error:
        reason = "no such file" if isinstance(error, FileNotFoundError) else str(error)
        raise type(error)(error.errno, reason, str(location)) from error


def _may_pass(error: BaseException) -> bool:
    if isinstance(error, FileNotFoundError) and isinstance(error.__cause__, Exception):
        # fsspec's HTTP client reports every failure as a missing file.
        cause = error.__cause__
        is_http = isinstance(cause, OSError) or type(cause).__module__.startswith("aiohttp")
        return is_http and getattr(cause, "status", 500) in (408, 429, *range(500, 600))
    return isinstance(error, Exception) and not isinstance(error, (*_FINAL_ERRORS, GatepoolError))


def stamp(location: Location) -> Stamp | None:
    """None unless it is a file."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(location, Path):
            status = location.stat()
            return Stamp(status.st_size, str(status.st_mtime_ns)) if S_ISREG(status.st_mode) else None
        return _stamp_of(persistently(location, lambda: location.fs.info(location.path)))
    return None


def stamps(locations: Iterable[Location]) -> dict[Location, Stamp]:
    """Those that are files. A bucket is asked about a folder at a time."""
    found: dict[Location, Stamp | None] = dict.fromkeys(locations)
    web = [location for location in found if is_web(location)]
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        listed = dict(zip(web, pool.map(stamp, web), strict=True))
        folders = {location.parent for location in found if isinstance(location, UPath) and not is_web(location)}
        for files in pool.map(lambda folder: walk(folder, deep=False), folders):
            listed |= files
    found = {location: stamp(location) if isinstance(location, Path) else listed.get(location) for location in found}
    return {location: each for location, each in found.items() if each}


def walk(root: Location, *, deep: bool = True) -> dict[Location, Stamp]:
    """The files below `root`, sorted, without those that operating systems hide there."""
    found: dict[Location, Stamp | None] = {}
    if isinstance(root, Path):
        for folder, folders, names in os.walk(root, followlinks=True):
            folders[:] = [name for name in folders if deep and _is_shown(name) and not _loops(Path(folder, name))]
            for path in (Path(folder, name) for name in names if _is_shown(name)):
                found[path] = stamp(path) or (None if path.exists() else MISSING)
    elif not is_web(root):
        prefix = root.path.rstrip("/") + "/"
        with suppress(FileNotFoundError):
            list_them = root.fs.find if deep else root.fs.ls
            entries = persistently(root, lambda: list_them(prefix, detail=True))
            for entry in entries.values() if deep else entries:
                name = entry["name"].removeprefix(prefix)
                if name != entry["name"] and all(map(_is_shown, name.split("/"))):
                    found[root / name] = _stamp_of(entry)
    return {path: each for path in sorted(found, key=lambda path: tuple(path.parts)) if (each := found[path])}


def _loops(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))


def _is_shown(name: str) -> bool:
    return bool(name) and not name.startswith((".", "__MACOSX"))


def _stamp_of(entry: dict[str, Any]) -> Stamp | None:
    version = next((entry[key] for key in ("ETag", "etag", "Last-Modified") if key in entry), "")
    return Stamp(entry["size"] or 0, str(version)) if entry["type"] == "file" else None


def read_bytes(location: Location) -> bytes:
    if isinstance(location, Path):
        return location.read_bytes()
    data: bytes = persistently(location, lambda: location.fs.cat_file(location.path))
    return data


def read_range(location: Location, offset: int, size: int) -> bytes:
    """Fewer bytes only from a local file that is cut short."""
    if isinstance(location, Path):
        with location.open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def request() -> bytes:
        data: bytes = location.fs.cat_file(location.path, start=offset, end=offset + size)
        if len(data) > size:
            raise StorageError(f"{location}: the server sends whole files, and must answer Range requests")
        if len(data) < size:
            raise EOFError(f"got {len(data):,} of {size:,} bytes at byte {offset:,}")
        return data

    return persistently(location, request) if size else b""


@contextmanager
def local_copy(location: Location) -> Iterator[Path]:
    if isinstance(location, Path):
        yield location
        return
    with TemporaryDirectory(prefix="gatepool-") as folder:
        path = Path(folder, f"copy{''.join(location.suffixes[-2:])}")
        persistently(location, lambda: location.fs.get_file(location.path, str(path)))
        yield path


@contextmanager
def replacing(location: Location) -> Iterator[Path]:
    """Yield a temporary local path, which takes the place of `location` if the block succeeds."""
    try:
        if isinstance(location, UPath):
            with TemporaryDirectory(prefix="gatepool-") as folder:
                yield (temporary := Path(folder, "upload"))
                persistently(location, lambda: location.fs.put_file(str(temporary), location.path))
            return
        location.parent.mkdir(parents=True, exist_ok=True)
        temporary = location.with_name(f".{location.name}.{uuid.uuid4().hex}")
        try:
            yield temporary
            with temporary.open("rb") as file:
                os.fsync(file.fileno())
            temporary.replace(location)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise cannot_write(location, error) from error


def cannot_write(location: Location, error: Exception) -> StorageError:
    return StorageError(f"{location}: cannot be written: {getattr(error, 'strerror', None) or error}")


def copy(source: Location, target: Location) -> None:
    with local_copy(source) as path, replacing(target) as temporary:
        shutil.copyfile(path, temporary)


def copy_folder(source: Location, target: Location) -> None:
    for path in walk(source):
        copy(path, target.joinpath(*path.parts[len(source.parts) :]))


def names_in(folder: Location) -> list[str]:
    """Of files and folders, hidden ones too. A folder that is not there has none."""
    with suppress(FileNotFoundError, NotADirectoryError):
        if isinstance(folder, Path):
            return sorted(path.name for path in folder.iterdir())
        prefix = folder.path.rstrip("/") + "/"
        paths = [] if is_web(folder) else persistently(folder, lambda: folder.fs.ls(prefix, detail=False))
        return sorted({path.removeprefix(prefix).rstrip("/") for path in paths if path.startswith(prefix)} - {""})
    return []


def remove(location: Location) -> None:
    """A file or a whole folder, if it is there."""
    with suppress(FileNotFoundError):
        if isinstance(location, UPath):
            # One at a time, because fsspec's `rm` would take a name with brackets for a pattern.
            for path in persistently(location, lambda: location.fs.find(location.path)):
                persistently(location, lambda: location.fs.rm_file(path))  # noqa: B023
        elif location.is_dir():
            shutil.rmtree(location)
        else:
            location.unlink()
