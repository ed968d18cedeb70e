"""The ranks of a node, which talk fast, and the ranks that stand in the same place on other nodes."""

from dataclasses import dataclass
from functools import cache

import torch
import torch.distributed as dist
from torch import Tensor

from gatepool.parallel.objects import gather_objects
from gatepool.parallel.world import COLLECTIVE_TIMEOUT, local_world_size, rank, world_size


@dataclass(frozen=True)
class Group:
    """Some ranks. Each collective is free where they are one."""

    size: int = 1
    rank: int = 0
    handle: dist.ProcessGroup | None = None

    def sum(self, local: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            dist.all_reduce(local, group=self.handle)
        return local

    def stack_rows(self, local: Tensor) -> Tensor:
        """[rows, width] on each rank to [ranks * rows, width] on all."""
        if self.size == 1:
            return local
        stacked = local.new_empty(self.size * len(local), local.shape[1])
        dist.all_gather(list(stacked.view(self.size, *local.shape)), local.contiguous(), group=self.handle)
        return stacked

    def sum_own_rows(self, stacked: Tensor) -> Tensor:
        """[ranks * rows, width] on each rank to the sum of every rank's values for this rank's rows."""
        own = stacked.new_empty(len(stacked) // self.size, stacked.shape[1])
        dist.reduce_scatter(own, list(stacked.view(self.size, *own.shape)), group=self.handle)
        return own

    def rows_to_columns(self, rows: Tensor, widths: list[int]) -> Tensor:
        """Every column of this rank's rows to this rank's columns of every rank's rows."""
        if self.size == 1:
            return rows
        sent = rows.new_empty(rows.numel())
        sizes = [len(rows) * width for width in widths]
        for part, columns in zip(sent.split(sizes), rows.split(widths, 1), strict=True):
            part.view_as(columns).copy_(columns)
        received = rows.new_empty(self.size * len(rows), widths[self.rank])
        dist.all_to_all_single(received.view(-1), sent, [sizes[self.rank]] * self.size, sizes, group=self.handle)
        return received

    def columns_to_rows(self, columns: Tensor, widths: list[int]) -> Tensor:
        """The reverse of `rows_to_columns`."""
        if self.size == 1:
            return columns
        count = len(columns) // self.size
        sizes = [count * width for width in widths]
        received = columns.new_empty(sum(sizes))
        dist.all_to_all_single(received, columns.reshape(-1), sizes, [sizes[self.rank]] * self.size, group=self.handle)
        return torch.cat([part.view(count, -1) for part in received.split(sizes)], 1)


@cache
def node_groups(ranks: int) -> tuple[Group, Group]:
    """This rank's node, and its peers on the other nodes. Where nodes differ in size, each rank is its own."""
    sizes = set(gather_objects(local_world_size()))
    size = sizes.pop() if len(sizes) == 1 and ranks % local_world_size() == 0 else 1
    grid = torch.arange(ranks).view(-1, size)
    return _own_group(grid.tolist()), _own_group(grid.T.tolist())


def _own_group(partition: list[list[int]]) -> Group:
    own = next(members for members in partition if rank() in members)
    handle = None
    if 1 < len(own) < world_size():
        handle, _ = dist.new_subgroups_by_enumeration(partition, timeout=COLLECTIVE_TIMEOUT)
    return Group(len(own), own.index(rank()), handle)
