import math

from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.config import Config
from gatepool.errors import GatepoolError
from gatepool.schema import Schema
from gatepool.tasks.classification import Classification


class Evidential(Classification):
    """TMC's loss, on the joined Dirichlet and on each present view's."""

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        if not schema.has_one_label:
            raise GatepoolError("TMC weighs classes that exclude each other, so every sample needs exactly one label")
        self._annealing = config.model.annealing

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        joined, views, present, _ = self.model(batch.inputs)
        return {
            "joined": self._losses(joined, batch.labels).mean(),
            "views": (self._losses(views, batch.labels) * present).sum(1).mean(),
        }

    def _losses(self, log_alpha: Tensor, labels: Tensor) -> Tensor:
        """The expected cross-entropy, and the divergence of the wrong classes' evidence from none."""
        # The joined evidence is a product, and in float32 the terms of its divergence would cancel to noise.
        alpha, truth = log_alpha.double().exp(), self.truth(labels, log_alpha)
        expected = (truth * (alpha.sum(-1, keepdim=True).digamma() - alpha.digamma())).sum(-1)
        wrong = truth + (1 - truth) * alpha
        total = wrong.sum(-1, keepdim=True)
        normaliser = total[..., 0].lgamma() - math.lgamma(alpha.shape[-1]) - wrong.lgamma().sum(-1)
        divergence = normaliser + ((wrong - 1) * (wrong.digamma() - total.digamma())).sum(-1)
        return (expected + ((self.epoch.floor() + 1) / self._annealing).clamp(max=1) * divergence).float()
