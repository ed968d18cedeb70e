"""Safetensors files, each with a checksum that its manifest keeps."""

import zlib
from functools import partial
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from gatepool.errors import DamagedError
from gatepool.storage import Location, cannot_write, local_copy, replacing

Tensors = dict[str, Tensor]


def write_tensors(path: Location, tensors: Tensors) -> int:
    with replacing(path) as temporary:
        temporary.touch()
        mode = temporary.stat().st_mode  # safetensors would leave the file unreadable to colleagues.
        try:
            save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, temporary)
        except SafetensorError as error:
            raise cannot_write(path, error) from error
        temporary.chmod(mode)
        return _checksum(temporary)


def read_tensors(path: Location, checksum: int | None = None) -> Tensors:
    try:
        with local_copy(path) as copy:
            if checksum not in (None, _checksum(copy)):
                raise DamagedError(f"{path} is damaged: its checksum is wrong")
            return load_file(copy)
    except FileNotFoundError as error:
        raise DamagedError(f"{path} is missing") from error
    except SafetensorError as error:
        raise DamagedError(f"{path} is damaged: {error}") from error


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        for block in iter(partial(file.read, 2**22), b""):
            checksum = zlib.crc32(block, checksum)
    return checksum
