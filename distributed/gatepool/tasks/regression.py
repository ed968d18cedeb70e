from typing import Any

import torch
from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.config import Config
from gatepool.errors import GatepoolError
from gatepool.metrics.regression import regression_metrics
from gatepool.schema import Schema
from gatepool.tasks.base import Scored, Task, details_of, means_of


class Regression(Task):
    """Numeric targets, under the absolute error. The model's logits are in the training targets' standard units."""

    metrics = ("r2", "correlation")
    error_name = "absolute error in standard deviations"
    means: Tensor
    deviations: Tensor

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        if not schema.targets:
            raise GatepoolError("regression needs data that was packed with --targets")
        for name, values in zip(("means", "deviations"), torch.tensor([*schema.targets.values()]).T, strict=True):
            self.register_buffer(name, values.clone(), persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.targets is not None
        wanted = (batch.targets - self.means) / self.deviations
        return {"absolute_error": (self.model(batch.inputs).logits.float() - wanted).abs().mean()}

    def score(self, batch: Batch, top: int | None) -> Scored:
        output = self.model(batch.inputs)
        assert batch.targets is not None
        return {
            "values": output.logits.float() * self.deviations + self.means,
            "targets": batch.targets,
            **output.details,
        }

    def summarise(self, scored: Scored, captions: list[list[str]], thoroughly: bool) -> dict[str, float]:
        details = dict(scored)
        metrics = regression_metrics(details.pop("values"), details.pop("targets"))
        return metrics | means_of(details)

    def errors(self, scored: Scored, captions: list[list[str]]) -> Tensor:
        return ((scored["values"] - scored["targets"]) / self.deviations.cpu()).abs().mean(1)

    def predictions(self, scored: Scored, top: int) -> list[dict[str, Any]]:
        details = {name: values for name, values in scored.items() if name not in ("values", "targets")}
        return [
            {"values": dict(zip(self.schema.targets, values, strict=True)), **details_of(details, row)}
            for row, values in enumerate(scored["values"].tolist())
        ]
