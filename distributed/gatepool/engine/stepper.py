"""One optimiser step of one stage."""

from collections import deque
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.config import TrainConfig
from gatepool.config.tree import uses_bf16
from gatepool.data.streams import Streams
from gatepool.engine.graphs import Replayed, is_capturable
from gatepool.engine.parts import is_trained
from gatepool.engine.tensors import Tensors
from gatepool.engine.update import Update
from gatepool.engine.wide import widen_linears
from gatepool.engine.zero import Engine
from gatepool.models.norm import BatchNorm
from gatepool.parallel import world_size
from gatepool.tasks import Task

_FEWEST_FOR_LOCAL_NORM = 32
_STEPS_IN_FLIGHT = 2

Losses = dict[str, Tensor]


class Stepper:
    def __init__(self, task: Task, settings: TrainConfig, device: torch.device) -> None:
        self._task, self._device, self._updates = task, device, settings.ordered_updates()
        self.graphs = device.type == "cuda" and settings.zero == 0 and _wants_graphs(task, settings)
        placeholders = {id(weight): nn.Parameter(weight.to("meta"), False) for weight in task.parameters()}
        self._weightless = deepcopy(task, placeholders)

        self.size, self._accumulate = settings.rank_batch(world_size()), settings.accumulate
        self.bf16 = uses_bf16(settings.precision, device.type)
        by_default = self.size < _FEWEST_FOR_LOCAL_NORM or task.couples_samples
        synchronised = by_default if settings.sync_norm is None else settings.sync_norm
        _set_modes(task, settings, synchronised and world_size() > 1)
        dtype = torch.bfloat16 if self.bf16 else torch.float32
        self.wide = widen_linears(task, settings.wide, self.size, dtype) if settings.wide else []
        self._engine = Engine(task, settings, self.bf16)
        self.update = Update([*self._engine.pieces, *self.wide], settings, device)

        self._run: Callable[[list[Batch]], Losses] = self._eagerly
        self._in_flight: deque[torch.cuda.Event] = deque()

    def step(self, micro_batches: list[Batch], learning_rate: float, epoch: float = 0) -> Losses:
        """Train on this rank's micro-batches, and return their mean losses."""
        self.update.learning_rate.fill_(learning_rate)
        self._task.epoch.fill_(epoch)
        losses = self._run(micro_batches)
        if self._device.type == "cuda":
            # Queued steps hold their batches, so the host may run only a little ahead. The GPU never idles here.
            self._in_flight.append(torch.cuda.Event(blocking=True))
            self._in_flight[-1].record()
            if len(self._in_flight) > _STEPS_IN_FLIGHT:
                self._in_flight.popleft().synchronize()
        return losses

    def prepare(self, streams: Streams) -> None:
        """Capture the step, if it is to be replayed from a CUDA graph. The steps that this takes change nothing."""
        if not self.graphs:
            return
        example = streams.first(self._accumulate)
        state = [*self._task.buffers(), self.update.skipped, self.update.paused]
        before = [tensor.clone() for tensor in state]
        self.update.paused.fill_(True)
        self._run = Replayed(self._eagerly, example)
        for tensor, value in zip(state, before, strict=True):
            tensor.copy_(value)

    def weights(self) -> Tensors:
        """The plain model's state dict, on every rank."""
        return self._engine.weights() | {layer.name: layer.whole(layer.master) for layer in self.wide}

    def plain_task(self, weights: Tensors) -> Task:
        """The task as it was before DeepSpeed, sharing `weights`."""
        task = deepcopy(self._weightless)
        task.load_state_dict(weights, assign=True)
        return task

    def close(self) -> None:
        del self._run
        self._engine.close()

    def _eagerly(self, micro_batches: list[Batch]) -> Losses:
        means: Losses = {}
        for number, update in enumerate(self._updates):
            losses = []
            for batch in micro_batches:
                losses.append(self._engine.backward(batch, update.losses))
                applied = self._engine.step(partial(self.update.apply, update.moves, begins_step=not number))
            if not applied:
                self.update.discard()
            means |= {name: torch.stack([each[name] for each in losses]).mean() for name in losses[0]}
        return means


def _wants_graphs(task: Task, settings: TrainConfig) -> bool:
    """By default only where the step is known to be capturable: built-in parts, on one rank."""
    built_in = all(type(module).__module__.startswith(("gatepool.", "torch.nn.")) for module in task.modules())
    capturable = built_in and is_capturable(task)
    return capturable and world_size() == 1 if settings.graphs is None else settings.graphs


def _set_modes(task: Task, settings: TrainConfig, synchronised: bool) -> None:
    for name, weight in task.named_parameters():
        weight.requires_grad_(weight.requires_grad and is_trained(name, settings))
    for module in task.modules():
        if isinstance(module, BatchNorm):
            module.synchronised = synchronised
        weights = list(module.parameters())
        if weights and not any(weight.requires_grad for weight in weights):
            module.eval()  # A frozen part also keeps its running statistics.
        if isinstance(module, nn.RNNBase) and not module.dropout:
            module.train()  # Or cuDNN would pass no gradient through it.
