from typing import Protocol

from torch import Tensor

from gatepool_kernels import Factors


class Piece(Protocol):
    """This rank's part, possibly empty, of one float32 parameter: all that the update needs to know of it."""

    name: str
    is_matrix: bool
    replicas: int
    """How many ranks hold this same part."""
    master: Tensor
    working_copy: Tensor | None

    def take_gradient(self) -> Tensor | Factors:
        """This step's gradient of `master`, averaged over all ranks."""

    def whole(self, local: Tensor) -> Tensor:
        """Join the ranks' tensors, each shaped as its `master`, into the parameter's shape."""

    def part_of(self, whole: Tensor) -> Tensor:
        """The reverse of `whole`."""
