"""One optimiser step of one stage."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gatepool.batch import Batch
from gatepool.config import TrainConfig
from gatepool.engine.update import Update, matches
from gatepool.engine.zero import Engine
from gatepool.models.norm import BatchNorm
from gatepool.parallel import world_size
from gatepool.tasks import Task

_FEWEST_FOR_LOCAL_NORM = 32


class Stepper:
    def __init__(self, task: Task, settings: TrainConfig, device: torch.device) -> None:
        self.bf16 = settings.precision == "bf16" or (settings.precision == "auto" and device.type == "cuda")
        few = settings.rank_batch(world_size()) < _FEWEST_FOR_LOCAL_NORM
        self.synchronised = world_size() > 1 and (few if settings.sync_norm is None else settings.sync_norm)
        _prepare(task, settings, self.synchronised)
        self.engine = Engine(task, settings, self.bf16)
        self.update = Update(self.engine, settings, device)

    def step(self, micro_batches: Sequence[Batch], learning_rate: float) -> dict[str, Tensor]:
        """Train on this rank's micro-batches, and return their mean losses."""
        self.update.learning_rate.fill_(learning_rate)
        losses = []
        for batch in micro_batches:
            losses.append(self.engine.backward(batch))
            applied = self.engine.step(self.update.apply)
        if not applied:
            self.update.count_skip(True)
        return {name: torch.stack([each[name] for each in losses]).mean() for name in losses[0]}


def _prepare(task: Task, settings: TrainConfig, synchronised: bool) -> None:
    for name, weight in task.named_parameters():
        weight.requires_grad_(weight.requires_grad and matches(name, settings.trainable))
    for module in task.modules():
        if isinstance(module, BatchNorm):
            module.synchronised = synchronised
        weights = list(module.parameters())
        if weights and not any(weight.requires_grad for weight in weights):
            module.eval()  # A frozen part also keeps its running statistics.
