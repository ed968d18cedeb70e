"""How every kernel divides its work.

A kernel sees `groups` matrices of `extent` rows and `width` columns: videos of frames, say. A program
owns a strip of columns and a run of rows in one group, and walks down it a tile at a time. Sums over
rows leave as one partial sum a program, to be added afterwards. The division depends on the shape
alone, so every sum is taken in the same order on every run.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
import triton
import triton.language as tl
from torch import Tensor

TILE_ELEMENTS = 2048
MAX_WARPS = 16
STRIP_COLS = 256
# About eight for each multiprocessor of an H100. More would only add partial sums.
TARGET_PROGRAMS = 1024


@dataclass(frozen=True)
class Tiling:
    groups: int
    extent: int
    width: int
    cols: int
    depth: int = 1
    """How many times the usual number of rows a tile has, for the same number of threads."""

    @classmethod
    def strips(cls, groups: int, extent: int, width: int) -> Self:
        """For kernels whose columns are independent."""
        return cls(groups, extent, width, min(covering(width), STRIP_COLS))

    @classmethod
    def whole_rows(cls, groups: int, extent: int, width: int) -> Self:
        """For kernels that reduce along a row, and hold it in registers to read it once."""
        return cls(groups, extent, width, covering(width))

    def reading(self, dtype: torch.dtype) -> Self:
        """Bytes arrive so fast that the loop's own instructions would be the limit, so their tiles are deeper."""
        return replace(self, depth=2) if dtype == torch.uint8 and self.width % 8 == 0 else self

    @property
    def rows(self) -> int:
        return max(TILE_ELEMENTS * self.depth // self.cols, 1)

    @property
    def grid(self) -> tuple[int, int]:
        # Only the first axis may pass 65,535, so it takes what grows with the input.
        strips = self.groups * _ceil_div(self.width, self.cols)
        tiles = max(_ceil_div(self.extent, self.rows), 1)
        tiles_per_run = _ceil_div(tiles, _ceil_div(TARGET_PROGRAMS, max(strips, 1)))
        return strips, _ceil_div(tiles, tiles_per_run)

    @property
    def constants(self) -> dict[str, int]:
        """All that a kernel is compiled for: nothing here depends on `groups` or `extent`."""
        # Rows that are not aligned for vector loads cost an address for each element, so threads take fewer.
        per_thread = 16 * self.depth if self.width % 8 == 0 else 8
        warps = min(self.rows * self.cols // (32 * per_thread), MAX_WARPS)
        return {"WIDTH": self.width, "ROWS": self.rows, "COLS": self.cols, "num_warps": warps}

    def partials(self, sums: int, device: torch.device, dtype: torch.dtype = torch.float32) -> Tensor:
        """[groups, runs, sums, width], for `store_partials` to fill."""
        return torch.empty(self.groups, self.grid[1], sums, self.width, dtype=dtype, device=device)


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


@triton.constexpr_function
def covering(width: int) -> int:
    """The columns of a tile that holds a whole row."""
    return max(1 << (width - 1).bit_length(), 16)


@triton.constexpr_function
def stages(cols: int) -> int:
    """The `num_stages` that loads a run two tiles ahead, if they fit in shared memory.

    A program that waits for each tile in turn keeps too few bytes in flight to fill the memory's bandwidth.
    """
    return 3 if cols <= TILE_ELEMENTS else 1


@triton.jit
def locate(extent, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr):
    """This program's group, the bounds of its run, and its columns as [1, COLS].

    The group is 64-bit, as are `tile_rows`, and so is every offset made from either.
    """
    strips: tl.constexpr = (WIDTH + COLS - 1) // COLS
    group = (tl.program_id(0) // strips).to(tl.int64)
    cols = tl.program_id(0) % strips * COLS + tl.arange(0, COLS)[None, :]
    run = tl.cdiv(extent, tl.num_programs(1) * ROWS) * ROWS
    start = tl.program_id(1) * run
    return group, start, tl.minimum(start + run, extent), cols


@triton.jit
def tile_rows(top, ROWS: tl.constexpr):
    return (top + tl.arange(0, ROWS)[:, None]).to(tl.int64)


@triton.jit
def row_offsets(rows, stride, WIDTH: tl.constexpr):
    """`stride` is from `row_stride`."""
    return rows * WIDTH if stride is None else rows * stride


@triton.jit
def padding_start(lengths, video, stop):
    """Where the real frames end in a run that ends at `stop`. Without `lengths`, all are real."""
    if lengths is not None:
        stop = tl.maximum(tl.minimum(stop, tl.load(lengths + video).to(tl.int64)), 0).to(tl.int32)
    return stop


@triton.jit
def load(pointer, mask):
    """Float32 whatever the stored type, and zero outside the mask."""
    return tl.load(pointer, mask, other=0.0).to(tl.float32)


@triton.jit
def load_row(pointer, cols, WIDTH: tl.constexpr):
    """A value for each column, as [1, COLS].

    Loaded in that shape, it would impose its layout on the tiles, and spread each of their rows over every warp.
    """
    flat = tl.reshape(cols, (cols.shape[1],))
    return load(pointer + flat, flat < WIDTH)[None, :]


@triton.jit
def store_partials(partials, sums, group, cols, WIDTH: tl.constexpr):
    """Write a tuple of [1, COLS] sums to this program's place in `Tiling.partials`."""
    run = group * tl.num_programs(1) + tl.program_id(1)
    for i in tl.static_range(len(sums)):
        tl.store(partials + (run * len(sums) + i) * WIDTH + cols, sums[i], cols < WIDTH)


@triton.jit
def sum_down(tile):
    return tl.sum(tile, 0, keep_dims=True)


@triton.jit
def sum_across(tile):
    return tl.sum(tile, 1, keep_dims=True)
