"""Collectives over torch.distributed. Without a process group, each acts as it would on one rank."""

from gatepool.parallel.collectives import gather_objects, sum_over_ranks
from gatepool.parallel.nodes import node_groups
from gatepool.parallel.world import local_world_size, rank, world_size

__all__ = ["gather_objects", "local_world_size", "node_groups", "rank", "sum_over_ranks", "world_size"]
