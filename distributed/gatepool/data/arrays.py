"""Which arrays count as features."""

import math
from typing import IO, Any

import numpy as np

from gatepool.data.media.limits import check_bytes
from gatepool.schema import Modality

LABEL_NAMES = ("class", "cls", "label", "labels", "target", "targets", "y")
"""An array of such a name is never a model's input, since it would give the answer away."""


def array_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    """An .npy file's shape, whether it is in Fortran's order, and its dtype."""
    is_short = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_short else np.lib.format.read_array_header_2_0)(file)


def feature_modality(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Modality:
    if dtype.kind not in "biuf" or len(shape) not in (1, 2) or not shape[-1]:
        raise ValueError(f"features are numbers, [width] or [frames, width], not {dtype} {list(shape)}")
    check_bytes(math.prod(shape) * dtype.itemsize)
    return Modality(
        kind="features", width=shape[-1], dtype=dtype.name if dtype.name in ("uint8", "float16") else "float32"
    )
