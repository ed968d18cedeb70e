"""(x - mean) * rstd over the real frames, and its gradient. Each operation applies the weight and bias."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.batch_norm.statistics import Statistics
from gatepool_kernels.frames.source import FRAME_COUNTS, Source, load_frames
from gatepool_kernels.launch import as_rows
from gatepool_kernels.tiling import Tiling, load, load_row, locate, padding_start, stages, tile_rows


def standardise(source: Source, stats: Statistics, dtype: torch.dtype) -> Tensor:
    """[videos, frames, width] with zeros for padding, so that products over it need no mask."""
    tiling = Tiling.strips(*source.shape).reading(source.values.dtype)
    out = source.values.new_empty(source.shape, dtype=dtype)
    _standardise_kernel[tiling.grid](*source.arguments, stats.mean, stats.rstd, out, **tiling.constants)
    return out


def standardise_backward(
    d_standard: Tensor, d_affine: Tensor, x: Tensor, lengths: Tensor | None, stats: Statistics, norm: Norm
) -> Tensor:
    """The gradient of `x`, from that of its standardised form, with zeros for padding. May overwrite `d_standard`.

    `d_affine` is [2, width]: this rank's gradients of the weight and the bias. They are also the two
    sums that the path through the batch statistics needs, so no pass is spent on those.
    """
    if norm.training and norm.sum_over_ranks:
        d_affine = norm.sum_over_ranks(d_affine.clone())
    tiling, rows = Tiling.strips(*x.shape), as_rows(x)
    d_x = d_standard.view(x.shape) if d_standard.dtype == x.dtype else x.new_empty(x.shape)
    _standardise_backward_kernel[tiling.grid](
        d_standard,
        d_affine if norm.training else None,
        rows,
        rows.stride(0),
        lengths,
        *stats,
        norm.weight.contiguous(),
        d_x,
        tiling.extent,
        **tiling.constants,
    )
    return d_x


@triton.jit
def load_norm(means, rstds, weights, biases, cols, WIDTH: tl.constexpr):
    mean, rstd = load_row(means, cols, WIDTH), load_row(rstds, cols, WIDTH)
    return mean, rstd, load_row(weights, cols, WIDTH), load_row(biases, cols, WIDTH)


@triton.jit(do_not_specialize=FRAME_COUNTS)
def _standardise_kernel(
    lengths,
    x,
    stride,
    stored,
    picks,
    scales,
    scales_stride,
    frames,
    means,
    rstds,
    out,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, stop, cols = locate(frames, WIDTH, ROWS, COLS)
    padding = padding_start(lengths, video, stop)
    inside = cols < WIDTH
    mean = load_row(means, cols, WIDTH)
    rstd = load_row(rstds, cols, WIDTH)
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        frame = tile_rows(top, ROWS)
        real = frame < padding
        tile = load_frames(x, stride, stored, picks, scales, scales_stride, frames, video, frame, real, cols, WIDTH)
        standard = tl.where(real, (tile - mean) * rstd, 0.0)
        tl.store(out + (video * frames + frame) * WIDTH + cols, standard, (frame < stop) & inside)


@triton.jit(do_not_specialize=["frames"])
def _standardise_backward_kernel(
    d_standard,
    d_affine,
    x,
    x_stride,
    lengths,
    means,
    rstds,
    shares,
    weights,
    d_x,
    frames,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, stop, cols = locate(frames, WIDTH, ROWS, COLS)
    padding = padding_start(lengths, video, stop)
    inside = cols < WIDTH
    rstd = load_row(rstds, cols, WIDTH)
    if d_affine is not None:
        mean = load_row(means, cols, WIDTH)
        gain = load_row(weights, cols, WIDTH) * load_row(shares, cols, WIDTH)
        through_var = gain * load_row(d_affine, cols, WIDTH) * rstd
        through_mean = gain * load_row(d_affine + WIDTH, cols, WIDTH)
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        frame = tile_rows(top, ROWS)
        rows = video * frames + frame
        real = (frame < padding) & inside
        grad = load(d_standard + rows * WIDTH + cols, real)
        if d_affine is not None:
            grad -= through_mean + through_var * (load(x + rows * x_stride + cols, real) - mean)
        tl.store(d_x + rows * WIDTH + cols, tl.where(real, grad * rstd, 0.0), (frame < stop) & inside)
