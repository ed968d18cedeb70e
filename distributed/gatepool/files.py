"""Files that appear whole or not at all, and versioned JSON documents."""

import json
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from gatepool.errors import GatepoolError

LOCK = ".lock"


@contextmanager
def locked(folder: Path, *, wait: bool = False) -> Iterator[None]:
    """Be the only writer of `folder`. The lock ends with its process, so a killed job blocks nobody."""
    lock = FileLock(folder / LOCK, blocking=wait)
    try:
        lock.acquire()
    except Timeout:
        raise GatepoolError(f"another process is writing {folder}") from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from error
    finally:
        temporary.unlink(missing_ok=True)


def cannot_write(path: Path, error: Exception) -> GatepoolError:
    return GatepoolError(f"{path}: cannot be written: {getattr(error, 'strerror', None) or error}")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise GatepoolError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


class Document(BaseModel):
    """A stored JSON file. The default of `format` is the newest version that this release reads."""

    format: int = 1

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(read_text(path))
            stored, newest = fields["format"], cls.model_fields["format"].default
            if stored > newest:
                raise GatepoolError(f"{path} has format {stored}, newer than {newest}: upgrade gatepool")
            return cls.model_validate(fields)
        except (json.JSONDecodeError, KeyError, TypeError, ValidationError) as error:
            raise GatepoolError(f"{path} is damaged, or was not written by gatepool") from error

    def write(self, path: Path) -> None:
        write_text(path, self.model_dump_json(indent=1) + "\n")
