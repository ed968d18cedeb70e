from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.schema import Schema


class Task(nn.Module, ABC):
    """All that the trainer knows of a model. Outside training, no method may use a collective."""

    metrics: ClassVar[tuple[str, ...]]
    """What `summarise` always gives; higher is better. The first picks the best checkpoint by default."""

    def __init__(self, model: nn.Module, schema: Schema) -> None:
        super().__init__()
        self.model, self.schema = model, schema

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Named losses, each a mean over the batch. Training minimises their sum."""

    @abstractmethod
    def score(self, batch: Batch, top: int | None) -> Sequence[Tensor]:
        """Tensors with a row for each sample: its `top` answers, or what the metrics need if that is None.

        A NaN marks a sample that could not be scored.
        """

    @abstractmethod
    def summarise(self, scored: Sequence[Tensor]) -> dict[str, float]:
        """Metrics from `score`'s rows for a whole split."""

    @abstractmethod
    def predictions(self, scored: Sequence[Tensor], top: int) -> list[dict[str, Any]]:
        """A JSON object for each of `score`'s rows."""
