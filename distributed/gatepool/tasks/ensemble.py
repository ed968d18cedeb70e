import torch
from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.config import Config
from gatepool.schema import Schema
from gatepool.tasks.base import Scored
from gatepool.tasks.classification import Classification


class Ensemble(Classification):
    """The mean of several classifiers' probabilities, for scoring alone."""

    def __init__(self, members: list[Classification], schema: Schema, config: Config) -> None:
        super().__init__(nn.ModuleList(members), schema, config)
        self._members = members
        self.untrained = torch.stack([member.untrained for member in members]).all(0)

    def judge(self, batch: Batch) -> tuple[Tensor, Scored]:
        opinions = [member.judge(batch)[0].masked_fill(member.untrained, 0) for member in self._members]
        return torch.stack(opinions).mean(0), {}
