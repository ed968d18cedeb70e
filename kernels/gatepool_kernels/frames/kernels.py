"""The length of each frame, added up one modality at a time."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.frames.reference import SQUARE_FLOOR
from gatepool_kernels.frames.source import FRAME_COUNTS, Source, load_frames
from gatepool_kernels.frames.state import Frames
from gatepool_kernels.tiling import Tiling, load, locate, padding_start, stages, sum_across, tile_rows

FLOOR = tl.constexpr(SQUARE_FLOOR)


def unit_scales(modalities: Sequence[Frames]) -> Tensor:
    longest, earlier = max(frames.extent for frames in modalities), None
    for number, frames in enumerate(modalities, 1):
        videos, _, width = frames.values.shape
        tiling = Tiling.whole_rows(videos, longest, width).reading(frames.values.dtype)
        out = torch.empty(videos, longest, dtype=torch.float32, device=frames.values.device)
        _unit_scales_kernel[tiling.grid](
            *Source.of(frames).arguments, earlier, out, longest, LAST=number == len(modalities), **tiling.constants
        )
        earlier = out
    return out


@triton.jit(do_not_specialize=[*FRAME_COUNTS, "longest"])
def _unit_scales_kernel(
    lengths,
    x,
    stride,
    stored,
    picks,
    scales,
    scales_stride,
    frames,
    earlier,
    out,
    longest,
    LAST: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    """Adds each frame's squares to the `earlier` ones. The last launch turns the total into a scale."""
    video, start, stop, cols = locate(longest, WIDTH, ROWS, COLS)
    padding = padding_start(lengths, video, tl.minimum(stop, frames))
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        frame = tile_rows(top, ROWS)
        real = frame < padding
        tile = load_frames(x, stride, stored, picks, scales, scales_stride, frames, video, frame, real, cols, WIDTH)
        total = tl.where(real, sum_across(tl.where(cols < WIDTH, tile * tile, 0.0)), 0.0)
        if earlier is not None:
            total += load(earlier + video * longest + frame, frame < stop)
        if LAST:
            total = tl.rsqrt(tl.where(total < FLOOR, FLOOR, total))  # tl.maximum would hide a NaN.
        tl.store(out + video * longest + frame, total, frame < stop)
