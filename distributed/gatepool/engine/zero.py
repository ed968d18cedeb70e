"""The DeepSpeed engine, and all that gatepool knows of how ZeRO lays out its partitions."""

import logging
import math
import warnings
from collections.abc import Callable
from typing import Any

import deepspeed
import torch
from torch import Tensor, nn

from gatepool.config import TrainConfig
from gatepool.engine.parts import matches
from gatepool.engine.tensors import Tensors
from gatepool.errors import GatepoolError, some
from gatepool.parallel import node_groups, rank, sum_over_ranks, world_size


class ZeroPiece:
    """A `Piece` of a flattened parameter that DeepSpeed reduces and gathers."""

    working_copy: Tensor | None = None

    def __init__(self, name: str, shape: torch.Size, replicas: int, start: int, holder: Tensor, span: slice) -> None:
        """The piece lies at `start` in the parameter, and at `span` in the tensor that the optimiser is given."""
        self.name, self.is_matrix, self.replicas = name, len(shape) > 1, replicas
        self._shape, self._start, self._holder, self._span = shape, start, holder, span
        self.master = holder.detach().view(-1)[span]

    def take_gradient(self) -> Tensor:
        gradient = self._holder.grad
        return torch.zeros_like(self.master) if gradient is None else gradient.reshape(-1)[self._span]

    def whole(self, local: Tensor) -> Tensor:
        if self.replicas == world_size():
            return local.view(self._shape)
        joined = local.new_zeros(self._shape)
        self.part_of(joined).copy_(local)
        return sum_over_ranks(joined)

    def part_of(self, whole: Tensor) -> Tensor:
        return whole.view(-1)[self._start : self._start + len(self.master)]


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
        warnings.filterwarnings("ignore", r"`torch.distributed.\w+_tensor` is deprecated")  # ZeRO-3 calls these.
        # Otherwise DeepSpeed compiles an op at start-up, after probing the CPU in a subprocess that can hang.
        deepspeed.ops.__compatible_ops__ = {}
        config = _deepspeed_config(settings, bf16, sum(map(math.prod, shapes.values())))
        self._engine, *_ = deepspeed.initialize(model=module, optimizer=self._optimiser, config=config)
        if settings.zero == 0 and world_size() == 1:
            self._engine.enable_backward_allreduce = False  # It would only copy the gradients.
        replicas = 1 if settings.zero else world_size()
        self.pieces = [
            ZeroPiece(name, shapes[name], replicas, *self._locate(weight)) for name, weight in trained.items()
        ]

    def backward(self, batch: Any, minimised: list[str]) -> dict[str, Tensor]:
        """Run one micro-batch forward and back, and return its losses."""
        losses: dict[str, Tensor] = self._engine(batch)
        if not (chosen := {name: loss for name, loss in losses.items() if matches(name, minimised)}):
            raise GatepoolError(f"train.losses matches none of {some(losses, 9)}")
        self._engine.backward(sum(chosen.values()))
        return {name: loss.detach() for name, loss in chosen.items()}

    def step(self, update: Callable[[], None]) -> bool:
        """End a micro-batch. After the last of a step this calls `update`, unless ZeRO-3 finds an overflow."""
        self._optimiser.on_step = update
        self._engine.step()
        return bool(self._engine.was_step_applied())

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


def leave_ranks() -> None:
    """End the process group, and all that remembers it, so that this process can join another."""
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    deepspeed.comm.comm.cdb = deepspeed.utils.groups._WORLD_GROUP = None
    node_groups.cache_clear()


def _deepspeed_config(settings: TrainConfig, bf16: bool, parameters: int) -> dict[str, Any]:
    return {
        "train_batch_size": settings.batch,
        "gradient_accumulation_steps": settings.accumulate,
        "gradient_clipping": 0,  # On unless told otherwise, and by the global norm.
        "torch_autocast": {"enabled": bf16, "dtype": "bfloat16"},
        **({"communication_data_type": "bf16"} if bf16 else {}),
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
