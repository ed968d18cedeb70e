"""Text files, and versioned JSON documents."""

import hashlib
import json
from typing import Self

from pydantic import BaseModel

from gatepool.errors import DamagedError, GatepoolError
from gatepool.storage import Location, names_in, read_bytes, read_range, replacing, stamp


def write_text(path: Location, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def read_text(path: Location) -> str:
    """UTF-8, or UTF-16 as Excel and PowerShell save it."""
    data = read_bytes(path)
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DamagedError(f"{path}, line {line}: this is not UTF-8 text; save the file as UTF-8") from None


def printable(name: str) -> str:
    """A file's name need not be UTF-8."""
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


def refuse_overwriting(path: Location, start: bytes) -> None:
    """A file may be replaced only if it starts as its replacement will, so that a slip cannot cost a user's labels."""
    file = stamp(path)
    if names_in(path) or (file and not start.startswith(read_range(path, 0, min(file.size, len(start))))):
        raise GatepoolError(f"{path} is there already, and is not an earlier output: choose another name")


def digest(subject: object) -> str:
    """A file name that stands for all that `subject`'s `repr` says."""
    return hashlib.sha256(ascii(subject).encode()).hexdigest()[:20]


def inert(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    return f"'{cell}" if cell.startswith(tuple("=+-@\t\r")) else cell


class Document(BaseModel):
    """A stored JSON file. The default of `format` is the newest version that this release reads."""

    format: int = 1

    @classmethod
    def read(cls, path: Location) -> Self:
        try:
            fields = json.loads(read_bytes(path))
            stored, newest = fields["format"], cls.model_fields["format"].default
            if stored > newest:
                raise GatepoolError(f"{path} has format {stored}, newer than {newest}: upgrade gatepool")
            return cls.model_validate(fields)
        except (KeyError, TypeError, ValueError) as error:
            raise DamagedError(f"{path} is damaged, or was not written by gatepool") from error

    def write(self, path: Location) -> None:
        write_text(path, self.model_dump_json(indent=1) + "\n")
