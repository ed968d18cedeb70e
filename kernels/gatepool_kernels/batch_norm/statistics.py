"""The mean and deviation that a BatchNorm divides by, and the update of its running statistics."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.frames.source import FRAME_COUNTS, Source, load_frames
from gatepool_kernels.tiling import (
    Tiling,
    load,
    locate,
    padding_start,
    stages,
    store_partials,
    sum_down,
    tile_rows,
)

CHANNELS_PER_PROGRAM = 128


class Statistics(NamedTuple):
    """Float32, one value a channel."""

    mean: Tensor
    rstd: Tensor
    share: Tensor
    """One row's part in the other two: 1 / rows in training, and 0 for running statistics."""


def statistics(source: Source, norm: Norm, shift: Tensor | None = None) -> Statistics:
    """What standardises the real frames of `source`. Updates `norm` in training.

    `shift` is a constant for each channel that the layer's input has and `source` leaves out. It cancels
    under batch statistics, so only the running mean needs it.
    """
    width, device = source.shape[2], source.values.device
    result = Statistics(*(torch.empty(width, dtype=torch.float32, device=device) for _ in range(3)))
    _statistics_kernel[(triton.cdiv(width, CHANNELS_PER_PROGRAM),)](
        _moments(source, norm) if norm.training else None,
        shift,
        norm.running_mean,
        norm.running_mean.stride(0),
        norm.running_var,
        norm.running_var.stride(0),
        *result,
        float(norm.momentum),
        float(norm.eps),
        WIDTH=width,
        COLS=CHANNELS_PER_PROGRAM,
    )
    return result


def _moments(source: Source, norm: Norm) -> Tensor:
    """The count, Σx and Σx² as [3, width]. In float64 these merge by plain addition, across ranks too."""
    tiling = Tiling.strips(*source.shape).reading(source.values.dtype)
    partials = tiling.partials(3, source.values.device, torch.float64)
    _moments_kernel[tiling.grid](*source.arguments, partials, **tiling.constants)
    moments = partials.sum((0, 1))
    return norm.sum_over_ranks(moments) if norm.sum_over_ranks else moments


@triton.jit(do_not_specialize=FRAME_COUNTS)
def _moments_kernel(
    lengths,
    x,
    stride,
    stored,
    picks,
    scales,
    scales_stride,
    frames,
    partials,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, stop, cols = locate(frames, WIDTH, ROWS, COLS)
    stop = padding_start(lengths, video, stop)

    # Summing distances from the first row keeps a large mean from swamping the variance in float32.
    frame = tile_rows(start, ROWS)
    real = (frame == start) & (frame < stop)
    tile = load_frames(x, stride, stored, picks, scales, scales_stride, frames, video, frame, real, cols, WIDTH)
    pivot = sum_down(tl.where(real, tile, 0.0))
    first = tl.zeros((ROWS, COLS), tl.float32)
    second = tl.zeros((ROWS, COLS), tl.float32)
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        frame = tile_rows(top, ROWS)
        real = frame < stop
        tile = load_frames(x, stride, stored, picks, scales, scales_stride, frames, video, frame, real, cols, WIDTH)
        distance = tl.where(real, tile - pivot, 0.0)
        first += distance
        second += distance * distance

    count = tl.zeros((1, COLS), tl.float64) + tl.maximum(stop - start, 0).to(tl.float64)
    origin = pivot.to(tl.float64)
    distances = sum_down(first).to(tl.float64)
    total = distances + count * origin
    squares = sum_down(second).to(tl.float64) + origin * (distances + total)
    store_partials(partials, (count, total, squares), video, cols, WIDTH)


@triton.jit
def _statistics_kernel(
    moments,
    shifts,
    running_means,
    mean_stride,
    running_vars,
    var_stride,
    means,
    rstds,
    shares,
    momentum,
    eps,
    WIDTH: tl.constexpr,
    COLS: tl.constexpr,
):
    cols = tl.program_id(0).to(tl.int64) * COLS + tl.arange(0, COLS)
    inside = cols < WIDTH
    running_means += cols * mean_stride
    running_vars += cols * var_stride
    running_mean = load(running_means, inside)
    running_var = load(running_vars, inside)
    shift = 0.0 if shifts is None else load(shifts + cols, inside)

    if moments is None:
        mean = running_mean - shift
        var = running_var
        share = tl.zeros((COLS,), tl.float32)
    else:
        count = tl.load(moments + cols, inside, other=0.0)
        share = 1.0 / tl.maximum(count, 1.0)
        mean = tl.load(moments + WIDTH + cols, inside, other=0.0) * share
        var = tl.load(moments + 2 * WIDTH + cols, inside, other=0.0) * share - mean * mean
        var = tl.where(var < 0, 0.0, var)  # tl.maximum would hide a NaN.
        unbiased = (var * count / tl.maximum(count - 1, 1.0)).to(tl.float32)
        mean, var, share = mean.to(tl.float32), var.to(tl.float32), share.to(tl.float32)

        usable = inside & (count > 1) & (unbiased + tl.abs(mean + shift) < float("inf"))
        tl.store(running_means, running_mean + momentum * (mean + shift - running_mean), usable)
        tl.store(running_vars, running_var + momentum * (unbiased - running_var), usable)

    tl.store(means + cols, mean, inside)
    tl.store(rstds + cols, tl.rsqrt(var + eps), inside)
    tl.store(shares + cols, share, inside)
