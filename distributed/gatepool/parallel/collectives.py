from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from gatepool.errors import GatepoolError
from gatepool.parallel.world import rank, world_size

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


def gather_objects(local: T) -> list[T]:
    """Every rank's value, by rank, on every rank."""
    gathered = [local] * world_size()
    if world_size() > 1:
        dist.all_gather_object(gathered, local)
    return gathered


def on_first_rank(work: Callable[[], T]) -> T:
    """Run `work` on rank 0. Every rank waits for it, and gets its result or its error."""
    outcome: list[Any] = [None]
    if rank() == 0:
        try:
            outcome = [work()]
        except (GatepoolError, OSError) as error:
            outcome = [error]
    if world_size() > 1:
        dist.broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    result: T = outcome[0]
    return result


def deal_from_first_rank(items: Sequence[T]) -> list[T]:
    """This rank's share of rank 0's items."""
    ranks = world_size()
    share = [list(items)]
    if ranks > 1:
        dist.scatter_object_list(share, [items[start::ranks] for start in range(ranks)] if rank() == 0 else None)
    return share[0]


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
