"""Python objects between ranks."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from gatepool.errors import GatepoolError
from gatepool.parallel.world import distributed, rank, world_size

T = TypeVar("T")


def gather_objects(local: T) -> list[T]:
    """Every rank's value, by rank, on every rank."""
    gathered = [local] * world_size()
    if world_size() > 1:
        distributed().all_gather_object(gathered, local)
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
        distributed().broadcast_object_list(outcome)
    if isinstance(outcome[0], Exception):
        raise outcome[0]
    result: T = outcome[0]
    return result


def deal_from_first_rank(items: Sequence[T]) -> list[T]:
    """This rank's share of rank 0's items."""
    ranks = world_size()
    share = [list(items)]
    if ranks > 1:
        distributed().scatter_object_list(
            share, [items[start::ranks] for start in range(ranks)] if rank() == 0 else None
        )
    return share[0]
