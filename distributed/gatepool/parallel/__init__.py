"""Collectives over torch.distributed. Without a process group, each acts as it would on one rank."""

from gatepool.parallel.collectives import gather_objects, sum_over_ranks
from gatepool.parallel.nodes import node_groups
from gatepool.parallel.world import local_rank, local_world_size, own_cores, rank, world_size

__all__ = [
    "gather_objects",
    "local_rank",
    "local_world_size",
    "node_groups",
    "own_cores",
    "rank",
    "sum_over_ranks",
    "world_size",
]
