from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Norm:
    """A BatchNorm layer's tensors and settings, for the operations that fuse it.

    In training, the running statistics are updated in place. A batch with fewer than two rows, or a
    channel whose statistics are not finite, leaves them as they were.
    """

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    training: bool
    momentum: float = 0.1
    eps: float = 1e-5
    sum_over_ranks: Callable[[Tensor], Tensor] | None = None
    """A differentiable all-reduce. With it, training takes its statistics from the global batch."""
