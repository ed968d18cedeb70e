"""(x - mean) * rstd over the real frames, and its gradient. An `Affine` may follow in the same pass."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.batch_norm.statistics import Statistics
from gatepool_kernels.frames.source import FRAME_COUNTS, Source, load_frames
from gatepool_kernels.launch import as_rows, row_stride
from gatepool_kernels.tiling import (
    Tiling,
    load,
    load_row,
    locate,
    padding_start,
    row_offsets,
    stages,
    store_partials,
    sum_down,
    tile_rows,
)


class Affine(NamedTuple):
    """The norm's weight and bias, contiguous, and whether a ReLU follows them."""

    weight: Tensor
    bias: Tensor
    relu: bool


def standardise(source: Source, stats: Statistics, dtype: torch.dtype, affine: Affine | None = None) -> Tensor:
    """[videos, frames, width] with zeros for padding, so that products over it need no mask."""
    tiling = Tiling.strips(*source.shape).reading(source.values.dtype)
    out = source.values.new_empty(source.shape, dtype=dtype)
    weight, bias, relu = affine or (None, None, False)
    _standardise_kernel[tiling.grid](
        *source.arguments, stats.mean, stats.rstd, weight, bias, out, RELU=relu, **tiling.constants
    )
    return out


def affine_backward(d_out: Tensor, x: Tensor, lengths: Tensor | None, stats: Statistics, affine: Affine) -> Tensor:
    """The gradients of the weight and the bias as [2, width]. `d_out` is contiguous."""
    tiling, rows = Tiling.strips(*x.shape), as_rows(x)
    partials = tiling.partials(2, x.device)
    _affine_backward_kernel[tiling.grid](
        d_out,
        rows,
        row_stride(rows),
        lengths,
        stats.mean,
        stats.rstd,
        affine.weight,
        affine.bias,
        partials,
        tiling.extent,
        RELU=affine.relu,
        **tiling.constants,
    )
    return partials.sum((0, 1))


def standardise_backward(
    d_standard: Tensor,
    d_affine: Tensor,
    x: Tensor,
    lengths: Tensor | None,
    stats: Statistics,
    norm: Norm,
    affine: Affine | None = None,
) -> Tensor:
    """The gradient of `x`, from that of its standardised form, with zeros for padding. May overwrite `d_standard`.

    `d_affine` is [2, width]: this rank's gradients of the weight and the bias. They are also the two
    sums that the path through the batch statistics needs, so no pass is spent on those.

    With `affine`, `d_standard` is the gradient of its result instead, and is left as it was.
    """
    if norm.training and norm.sum_over_ranks:
        d_affine = norm.sum_over_ranks(d_affine.clone())
    tiling, rows = Tiling.strips(*x.shape), as_rows(x)
    d_x = d_standard.view(x.shape) if affine is None and d_standard.dtype == x.dtype else x.new_empty(x.shape)
    weight, bias, relu = affine or (norm.weight.contiguous(), None, False)
    _standardise_backward_kernel[tiling.grid](
        d_standard,
        d_affine if norm.training else None,
        rows,
        row_stride(rows),
        lengths,
        *stats,
        weight,
        bias,
        d_x,
        tiling.extent,
        RELU=relu,
        **tiling.constants,
    )
    return d_x


@triton.jit
def load_norm(means, rstds, weights, biases, cols, WIDTH: tl.constexpr):
    mean, rstd = load_row(means, cols, WIDTH), load_row(rstds, cols, WIDTH)
    return mean, rstd, load_row(weights, cols, WIDTH), load_row(biases, cols, WIDTH)


@triton.jit
def _rectify(tile, standard, weight, bias):
    """Zeros where the ReLU is shut. Going back this is worked out again, which is cheaper than reading the output."""
    return tl.where(tl.fma(standard, weight, bias) <= 0, 0.0, tile)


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
    weights,
    biases,
    out,
    RELU: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, stop, cols = locate(frames, WIDTH, ROWS, COLS)
    padding = padding_start(lengths, video, stop)
    inside = cols < WIDTH
    mean = load_row(means, cols, WIDTH)
    rstd = load_row(rstds, cols, WIDTH)
    if weights is not None:
        weight, bias = load_row(weights, cols, WIDTH), load_row(biases, cols, WIDTH)
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        frame = tile_rows(top, ROWS)
        real = frame < padding
        tile = load_frames(x, stride, stored, picks, scales, scales_stride, frames, video, frame, real, cols, WIDTH)
        standard = (tile - mean) * rstd
        result = standard if weights is None else tl.fma(standard, weight, bias)
        if RELU:
            result = _rectify(result, standard, weight, bias)
        tl.store(out + (video * frames + frame) * WIDTH + cols, tl.where(real, result, 0.0), (frame < stop) & inside)


@triton.jit(do_not_specialize=["frames"])
def _affine_backward_kernel(
    d_out,
    x,
    x_stride,
    lengths,
    means,
    rstds,
    weights,
    biases,
    partials,
    frames,
    RELU: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, stop, cols = locate(frames, WIDTH, ROWS, COLS)
    stop = padding_start(lengths, video, stop)
    mean, rstd, weight, bias = load_norm(means, rstds, weights, biases, cols, WIDTH)
    d_weight = tl.zeros((ROWS, COLS), tl.float32)
    d_bias = tl.zeros((ROWS, COLS), tl.float32)
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        frame = tile_rows(top, ROWS)
        rows = video * frames + frame
        real = (frame < stop) & (cols < WIDTH)
        standard = (load(x + row_offsets(rows, x_stride, WIDTH) + cols, real) - mean) * rstd
        grad = load(d_out + rows * WIDTH + cols, real)
        if RELU:
            grad = _rectify(grad, standard, weight, bias)
        d_weight += grad * standard
        d_bias += grad
    store_partials(partials, (sum_down(d_weight), sum_down(d_bias)), video, cols, WIDTH)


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
    biases,
    d_x,
    frames,
    RELU: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, stop, cols = locate(frames, WIDTH, ROWS, COLS)
    padding = padding_start(lengths, video, stop)
    inside = cols < WIDTH
    mean, rstd, weight = load_row(means, cols, WIDTH), load_row(rstds, cols, WIDTH), load_row(weights, cols, WIDTH)
    if RELU:
        bias = load_row(biases, cols, WIDTH)
    if d_affine is not None:
        gain = weight * load_row(shares, cols, WIDTH)
        through_var = gain * load_row(d_affine, cols, WIDTH) * rstd
        through_mean = gain * load_row(d_affine + WIDTH, cols, WIDTH)
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        frame = tile_rows(top, ROWS)
        rows = video * frames + frame
        real = (frame < padding) & inside
        grad = load(d_standard + rows * WIDTH + cols, real)
        if RELU or d_affine is not None:
            centred = load(x + row_offsets(rows, x_stride, WIDTH) + cols, real) - mean
        if RELU:
            grad = _rectify(grad, centred * rstd, weight, bias)
        if biases is not None:
            grad *= weight
        if d_affine is not None:
            grad -= through_mean + through_var * centred
        tl.store(d_x + rows * WIDTH + cols, tl.where(real, grad * rstd, 0.0), (frame < stop) & inside)
