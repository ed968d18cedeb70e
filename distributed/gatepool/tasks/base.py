from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.config import Config
from gatepool.data.dataset import Split
from gatepool.schema import Schema

Scored = dict[str, Tensor]
"""Named tensors, each with a row for every sample. Batches that differ in another axis are filled with zeros."""


class Task(nn.Module, ABC):
    """All that the trainer knows of a model. `score` may use no collective, since ranks score unlike batches."""

    metrics: ClassVar[tuple[str, ...]]
    """What `summarise` always gives; higher is better. The first picks the best checkpoint by default."""
    costly_metrics: ClassVar[tuple[str, ...]] = ()
    """The same, of what it adds when it is thorough."""
    needs: ClassVar[tuple[str, ...]] = ("labels",)
    """What a sample must have: some of "labels", "captions" and "slots"."""
    couples_samples: ClassVar[bool] = False
    """Whether a sample's loss depends on the rest of the global batch."""
    predicts_from_captions: ClassVar[bool] = False
    counts_nan_as_wrong: ClassVar[bool] = False
    """Whether the metrics allow for NaN, which is otherwise an error."""
    error_name: ClassVar[str] = ""
    """What `errors` measures."""
    thresholds: list[float] = []
    """Those that `fit_thresholds` gave for these weights."""
    epoch: Tensor
    """How many epochs the stage has trained, on the device so that a captured step sees it change."""

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__()
        self.model, self.schema = model, schema
        self.register_buffer("epoch", torch.zeros(()), persistent=False)

    @classmethod
    def check(cls, schema: Schema, streams: dict[str, Split]) -> None:
        """Refuse a stage's training samples, before any stage has begun."""

    def prepare(self, training: Split) -> None:
        """Called on every rank before a stage trains, or continues."""

    @abstractmethod
    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """Named losses, each a mean over the batch. Training minimises their sum."""

    @abstractmethod
    def score(self, batch: Batch, top: int | None) -> Scored:
        """Each sample's `top` answers, or what the metrics need if that is None. NaN marks a failure."""

    def depth(self, samples: int) -> int | None:
        """The `top` that a thorough summary of so many samples needs, or None if there can be none."""
        return None

    @abstractmethod
    def summarise(self, scored: Scored, captions: list[list[str]], thoroughly: bool) -> dict[str, float]:
        """Metrics from `score`'s rows for a whole split, and their captions if it needs them. Every rank calls it."""

    @abstractmethod
    def predictions(self, scored: Scored, top: int) -> list[dict[str, Any]]:
        """A JSON object for each of `score`'s rows."""

    def fit_thresholds(self, scored: Scored) -> list[float]:
        """From a validation's rows, the score from which each class counts as predicted."""
        return []

    def errors(self, scored: Scored, captions: list[list[str]]) -> Tensor:
        """How wrong each of `score`'s rows is, for a report. Zero or less is right."""
        return torch.zeros(0)


def means_of(details: Scored) -> dict[str, float]:
    return {name: float(values.double().mean()) for name, values in details.items()}


def details_of(details: Scored, row: int) -> dict[str, Any]:
    """`a.b` becomes the entry `b` of an object `a`."""
    nested: dict[str, Any] = {}
    for name, values in details.items():
        outer, dot, inner = name.partition(".")
        nested[outer] = nested.get(outer, {}) | {inner: float(values[row])} if dot else float(values[row])
    return nested
