import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.metrics.classification import TOP, Ranking, classification_metrics, rank
from gatepool.schema import Schema
from gatepool.tasks.base import Task
from gatepool_kernels import cross_entropy


class Classification(Task):
    """Any number of labels a sample. The model gives [batch, classes] probabilities."""

    metrics = ("gap", "hit_at_1", "perr", "map")
    untrained: Tensor

    def __init__(self, model: nn.Module, schema: Schema) -> None:
        super().__init__(model, schema)
        self.register_buffer("untrained", torch.tensor(schema.class_counts) == 0, persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return {"cross_entropy": cross_entropy(self.model(batch.inputs).float(), batch.labels)}

    def score(self, batch: Batch, top: int | None) -> Sequence[Tensor]:
        """A class with no training sample is never predicted, so its labels count as misses."""
        scores = self.model(batch.inputs).float().masked_fill(self.untrained, -math.inf)
        return rank(scores, batch.labels, top or TOP)

    def summarise(self, scored: Sequence[Tensor]) -> dict[str, float]:
        return classification_metrics(Ranking(*scored))

    def predictions(self, scored: Sequence[Tensor], top: int) -> list[dict[str, Any]]:
        ranking, names = Ranking(*scored), self.schema.classes.names
        rows = zip(ranking.classes[:, :top].tolist(), ranking.scores[:, :top].tolist(), strict=True)
        return [
            {
                "labels": [
                    {"label": names[number], "id": number, "score": score}
                    for number, score in zip(classes, scores, strict=True)
                    if score > -math.inf
                ]
            }
            for classes, scores in rows
        ]
