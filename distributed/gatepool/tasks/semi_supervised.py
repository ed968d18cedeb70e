import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import UNLABELLED, Batch
from gatepool.config import Config
from gatepool.models.output import Output
from gatepool.schema import Schema
from gatepool.tasks.classification import Classification

_FUSED_WEIGHT, _DIVERSITY_WEIGHT, _HUBER_DELTA = 2, 0.01, 1.003


class SemiSupervised(Classification):
    """CMML's losses. On labelled samples the modalities are pushed slightly apart, and on unlabelled ones together."""

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        self.exclusive = False

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        output, classes = self.model(batch.inputs), self.schema.outputs
        # Averaged over the classes, as the authors' weights assume.
        own = self.sample_losses(output.members, batch.labels) * output.present / classes
        similarities, pairs = _pairs(output)
        losses = {
            "fused": _FUSED_WEIGHT * self.sample_losses(output.logits, batch.labels).mean() / classes,
            "modalities": own.sum(1).mean(),
            "diversity": _DIVERSITY_WEIGHT * (similarities * pairs).sum((1, 2)).mean(),
        }
        if UNLABELLED in batch.streams:
            similarities, pairs = _pairs(self.model(batch.streams[UNLABELLED].inputs))
            gaps = F.huber_loss(similarities, torch.full_like(similarities, 2), "none", _HUBER_DELTA)
            losses["consistency"] = (gaps * pairs).sum((1, 2)).mean()
        return losses


def _pairs(output: Output) -> tuple[Tensor, Tensor]:
    """The cosine between each two modalities' probabilities, and weights that average over the present pairs."""
    assert output.members is not None
    assert output.present is not None
    directions = F.normalize(output.members.float().sigmoid(), dim=-1)
    pairs = (output.present[:, :, None] & output.present[:, None]).triu(1).float()
    # Not a matrix product, which autocast would round to more than the Huber loss's bend.
    return (directions[:, :, None] * directions[:, None]).sum(-1), pairs / pairs.sum((1, 2), keepdim=True).clamp(min=1)
