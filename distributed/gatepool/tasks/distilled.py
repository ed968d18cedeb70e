from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.config import Config
from gatepool.schema import Schema
from gatepool.tasks.classification import Classification


class Distilled(Classification):
    """A blend and its branches each learn the labels, and are drawn together. The gradient reaches both sides."""

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        self.exclusive, self._temperature = False, config.model.temperature

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        blend, branches, *_ = self.model(batch.inputs)
        losses = {
            "cross_entropy": self.sample_losses(blend, batch.labels).mean(),
            "branches": self.sample_losses(branches, batch.labels).sum(1).mean(),
        }
        if self._temperature:
            teacher, pupils = ((each / self._temperature).log_softmax(-1) for each in (blend[:, None], branches))
            losses["distillation"] = self._temperature**2 * (teacher.exp() * (teacher - pupils)).sum((1, 2)).mean()
        return losses
