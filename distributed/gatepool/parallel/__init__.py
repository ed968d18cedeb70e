"""Collectives over torch.distributed. Without a process group, each acts as it would on one rank."""

from gatepool.parallel.collectives import (
    deal_from_first_rank,
    gather_objects,
    max_over_ranks,
    on_first_rank,
    rows_of_all_ranks,
    sum_over_ranks,
    tensors_from_first_rank,
)
from gatepool.parallel.joining import join_ranks, local_device
from gatepool.parallel.nodes import node_groups
from gatepool.parallel.watchdog import beat, watching
from gatepool.parallel.world import local_rank, local_world_size, own_cores, rank, world_size

__all__ = [
    "beat",
    "deal_from_first_rank",
    "gather_objects",
    "join_ranks",
    "local_device",
    "local_rank",
    "local_world_size",
    "max_over_ranks",
    "node_groups",
    "on_first_rank",
    "own_cores",
    "rank",
    "rows_of_all_ranks",
    "sum_over_ranks",
    "tensors_from_first_rank",
    "watching",
    "world_size",
]
