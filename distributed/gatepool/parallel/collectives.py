from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from gatepool.parallel.world import world_size

T = TypeVar("T")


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


def gather_objects(local: T) -> list[T]:
    """Every rank's value, by rank, on every rank."""
    gathered = [local] * world_size()
    if world_size() > 1:
        dist.all_gather_object(gathered, local)
    return gathered
