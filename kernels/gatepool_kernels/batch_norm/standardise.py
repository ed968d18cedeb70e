"""(x - mean) * rstd over the real frames, and its gradient. Each operation applies the weight and bias."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.batch_norm.statistics import Statistics
from gatepool_kernels.launch import as_rows
from gatepool_kernels.tiling import Tiling, load, locate, padding_start


def standardise(x: Tensor, lengths: Tensor, stats: Statistics, dtype: torch.dtype) -> Tensor:
    """[videos, frames, width] with zeros for padding, so that products over it need no mask."""
    tiling, rows = Tiling.strips(*x.shape), as_rows(x)
    out = torch.empty(x.shape, dtype=dtype, device=x.device)
    _standardise_kernel[tiling.grid](
        rows, rows.stride(0), lengths, stats.mean, stats.rstd, out, tiling.extent, **tiling.constants
    )
    return out


def standardise_backward(
    d_standard: Tensor, d_affine: Tensor, x: Tensor, lengths: Tensor | None, stats: Statistics, norm: Norm
) -> Tensor:
    """The gradient of `x`, from that of its standardised form, with zeros for padding.

    `d_affine` is [2, width]: this rank's gradients of the weight and the bias. They are also the two
    sums that the path through the batch statistics needs, so no pass is spent on those.
    """
    if norm.training and norm.sum_over_ranks:
        d_affine = norm.sum_over_ranks(d_affine.clone())
    tiling, rows = Tiling.strips(*x.shape), as_rows(x)
    d_x = torch.empty(x.shape, dtype=x.dtype, device=x.device)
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
    inside = cols < WIDTH
    return (
        load(means + cols, inside),
        load(rstds + cols, inside),
        load(weights + cols, inside),
        load(biases + cols, inside),
    )


@triton.jit(do_not_specialize=["frames"])
def _standardise_kernel(
    x,
    x_stride,
    lengths,
    means,
    rstds,
    out,
    frames,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, stop, cols = locate(frames, WIDTH, ROWS, COLS)
    padding = padding_start(lengths, video, stop)
    inside = cols < WIDTH
    mean = load(means + cols, inside)
    rstd = load(rstds + cols, inside)
    for top in range(start, stop, ROWS):
        frame = top + tl.arange(0, ROWS)[:, None]
        rows = video * frames + frame
        real = (frame < padding) & inside
        standard = (load(x + rows * x_stride + cols, real) - mean) * rstd
        tl.store(out + rows * WIDTH + cols, tl.where(real, standard, 0.0), (frame < stop) & inside)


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
    rstd = load(rstds + cols, inside)
    if d_affine is not None:
        mean = load(means + cols, inside)
        gain = load(weights + cols, inside) * load(shares + cols, inside)
        through_var = gain * load(d_affine + cols, inside) * rstd
        through_mean = gain * load(d_affine + WIDTH + cols, inside)
    for top in range(start, stop, ROWS):
        frame = top + tl.arange(0, ROWS)[:, None]
        rows = video * frames + frame
        real = (frame < padding) & inside
        grad = load(d_standard + rows * WIDTH + cols, real)
        if d_affine is not None:
            grad -= through_mean + through_var * (load(x + rows * x_stride + cols, real) - mean)
        tl.store(d_x + rows * WIDTH + cols, tl.where(real, grad * rstd, 0.0), (frame < stop) & inside)
