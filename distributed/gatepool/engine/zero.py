"""The DeepSpeed engine, and all that gatepool knows of how ZeRO lays out its partitions."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import deepspeed
import torch
from torch import Tensor, nn

from gatepool.config import TrainConfig
from gatepool.engine.checkpoint import Tensors
from gatepool.parallel import rank, sum_over_ranks, world_size


@dataclass(frozen=True)
class Piece:
    """This rank's part, possibly empty, of one flattened float32 parameter."""

    name: str
    shape: torch.Size
    start: int
    """Where the piece lies in the parameter."""
    holder: Tensor
    """The tensor that DeepSpeed gives the optimiser: the parameter, or a flat partition of many."""
    span: slice
    """Where the piece lies in `holder`."""

    @property
    def weight(self) -> Tensor:
        return self.holder.detach().view(-1)[self.span]

    @property
    def gradient(self) -> Tensor:
        gradient = self.holder.grad
        return torch.zeros_like(self.weight) if gradient is None else gradient.reshape(-1)[self.span]

    def part_of(self, whole: Tensor) -> Tensor:
        return whole.view(-1)[self.start : self.start + self.span.stop - self.span.start]


class _Delegate(torch.optim.Optimizer):
    """DeepSpeed steps this once the gradients are reduced, and gathers the new weights afterwards."""

    on_step: Callable[[], None]

    def step(self, closure: Any = None) -> Any:
        self.on_step()


class Engine:
    """A module inside DeepSpeed, with float32 weights at every ZeRO stage and precision."""

    def __init__(self, module: nn.Module, settings: TrainConfig, bf16: bool) -> None:
        trained = {name: weight for name, weight in module.named_parameters() if weight.requires_grad}
        shapes = {name: weight.shape for name, weight in trained.items()}
        self._stage, self._module = settings.zero, module
        self._optimiser = _Delegate(trained.values(), {"lr": settings.lr})

        deepspeed.utils.logger.setLevel(logging.ERROR)
        # This op would be compiled at start-up, so a CPU would need a C++ compiler.
        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
        config = _deepspeed_config(settings, bf16, sum(map(math.prod, shapes.values())))
        self._engine, *_ = deepspeed.initialize(model=module, optimizer=self._optimiser, config=config)
        if settings.zero == 0 and world_size() == 1:
            self._engine.enable_backward_allreduce = False  # It would only copy the gradients.
        self.pieces = [Piece(name, shapes[name], *self._locate(weight)) for name, weight in trained.items()]

    @property
    def partitioned(self) -> bool:
        """Whether each rank holds only a part of the pieces."""
        return self._stage > 0 and world_size() > 1

    def backward(self, batch: Any) -> dict[str, Tensor]:
        """Run one micro-batch forward and back, and return its losses."""
        losses: dict[str, Tensor] = self._engine(batch)
        self._engine.backward(sum(losses.values()))
        return {name: loss.detach() for name, loss in losses.items()}

    def step(self, update: Callable[[], None]) -> bool:
        """End a micro-batch. After the last of a step this calls `update`, unless ZeRO-3 finds an overflow."""
        self._optimiser.on_step = update
        self._engine.step()
        return bool(self._engine.was_step_applied())

    def whole(self, piece: Piece, local: Tensor) -> Tensor:
        """Join the ranks' values for a piece into the parameter's shape."""
        if not self.partitioned:
            return local.view(piece.shape)
        joined = local.new_zeros(piece.shape)
        piece.part_of(joined).copy_(local)
        return sum_over_ranks(joined)

    @torch.no_grad()
    def weights(self) -> Tensors:
        """The whole state dict on every rank, with running statistics averaged over the ranks."""
        weights = {}
        for name, tensor in self._module.state_dict(keep_vars=True).items():
            if hasattr(tensor, "ds_id"):
                with deepspeed.zero.GatheredParameters([tensor]):
                    weights[name] = tensor.detach().clone()
            elif isinstance(tensor, nn.Parameter) or not tensor.is_floating_point():
                weights[name] = tensor.detach()
            else:
                weights[name] = tensor.copy_(sum_over_ranks(tensor.double()) / world_size())
        return weights

    def close(self) -> None:
        self._engine.destroy()

    def _locate(self, weight: Any) -> tuple[int, Tensor, slice]:
        zero = self._engine.optimizer
        if self._stage == 0:
            return 0, weight, slice(0, weight.numel())
        if self._stage == 3:
            group, offset, size = zero.grad_position[zero.get_param_id(weight)]
            start = rank() * size
            count = max(0, min(size, weight.ds_numel - start))  # The last ranks' parts are padded.
            return start, zero.fp32_partitioned_groups_flat[group], slice(offset, offset + count)
        (holder,), mapping = zero.single_partition_of_fp32_groups, weight._hp_mapping
        if mapping is None:
            return 0, holder, slice(0, 0)
        place = mapping.hp_fragment_address
        return mapping.lp_fragment_address.start, holder, slice(place.start, place.start + place.numel)


def _deepspeed_config(settings: TrainConfig, bf16: bool, parameters: int) -> dict[str, Any]:
    return {
        "train_batch_size": settings.batch,
        "gradient_accumulation_steps": settings.accumulate,
        "gradient_clipping": 0,  # On unless told otherwise, and by the global norm.
        "torch_autocast": {"enabled": bf16, "dtype": "bfloat16"},
        "timers": {"throughput": {"enabled": False}},  # It waits for the device at every step.
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": settings.zero,
            "compute_grad_norm": settings.zero not in (1, 2),
            # The default bucket takes 2 GB however small the model.
            "reduce_bucket_size": min(parameters, 10**8),
            # One group, so that the update sees every gradient at once.
            "sub_group_size": 2**62,
        },
    }
