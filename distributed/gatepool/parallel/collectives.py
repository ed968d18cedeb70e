from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from gatepool.parallel.objects import on_first_rank
from gatepool.parallel.world import rank, world_size


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        total = local.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return sum_over_ranks(gradient)


def sum_over_ranks(local: Tensor) -> Tensor:
    """A differentiable all-reduce: each rank's term receives the gradient of every rank's loss."""
    total: Tensor = _Sum.apply(local) if world_size() > 1 else local
    return total


class _Rows(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, local: Tensor) -> Tensor:
        rows = local.new_empty(world_size(), *local.shape)
        dist.all_gather(list(rows), local.contiguous())
        return rows.flatten(0, 1)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return sum_over_ranks(gradient).chunk(world_size())[rank()]


def rows_of_all_ranks(local: Tensor) -> Tensor:
    """A differentiable all-gather of equal shapes, in the order of the ranks."""
    rows: Tensor = _Rows.apply(local) if world_size() > 1 else local
    return rows


def max_over_ranks(local: Tensor) -> Tensor:
    greatest = local.detach().clone(memory_format=torch.contiguous_format)
    if world_size() > 1:
        dist.all_reduce(greatest, dist.ReduceOp.MAX)
    return greatest


def tensors_from_first_rank(load: Callable[[], dict[str, Tensor]], device: torch.device) -> dict[str, Tensor]:
    """Only rank 0 calls `load`, so that storage is read once however many ranks there are."""
    if world_size() == 1:
        return load()
    tensors: dict[str, Tensor] = {}

    def describe() -> dict[str, tuple[torch.Size, torch.dtype]]:
        tensors.update(load())
        return {name: (tensor.shape, tensor.dtype) for name, tensor in tensors.items()}

    for name, (shape, dtype) in on_first_rank(describe).items():
        sent = tensors[name].to(device) if rank() == 0 else torch.empty(shape, dtype=dtype, device=device)
        dist.broadcast(sent, 0)
        tensors[name] = sent
    return tensors
