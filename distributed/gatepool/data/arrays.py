"""Which arrays count as features."""

from typing import Any

import numpy as np

from gatepool.schema import Modality

LABEL_NAMES = ("class", "cls", "label", "labels", "target", "targets", "y")
"""An array of such a name is never a model's input, since it would give the answer away."""


def feature_modality(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Modality:
    if dtype.kind not in "biuf" or len(shape) not in (1, 2) or not shape[-1]:
        raise ValueError(f"features are numbers, [width] or [frames, width], not {dtype} {list(shape)}")
    return Modality(
        kind="features", width=shape[-1], dtype=dtype.name if dtype.name in ("uint8", "float16") else "float32"
    )
