from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor


class AdamState(NamedTuple):
    """A weight and its two moments: float32, contiguous, and of one shape."""

    weight: Tensor
    mean: Tensor
    square: Tensor
    copy: Tensor | None = None
    """Also receives the new weight, rounded to its own dtype."""
    penalty: float = 0.0
    """Adds `penalty * weight` to the gradient, before it is scaled."""
    weight_decay: float = 0.0
    """Decoupled, as in AdamW."""


@dataclass(frozen=True)
class AdamStep:
    """What changes from step to step is a 0-dim tensor on the device, so that a CUDA graph sees it."""

    learning_rate: Tensor
    count: Tensor
    """The number of updates, this one included, as float32."""
    skip: Tensor
    """When true, nothing is written."""
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8


class Factors(NamedTuple):
    """Stands for `inputs.T @ output_gradients`, the gradient of a weight stored [in, out]."""

    inputs: Tensor
    """[samples, in]"""
    output_gradients: Tensor
    """[samples, out]"""
