"""values * sigmoid(BatchNorm(logits)) on [rows, width], given the statistics."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.batch_norm.standardise import load_norm
from gatepool_kernels.batch_norm.statistics import Statistics
from gatepool_kernels.tiling import Tiling, load, locate, store_partials, sum_down, tile_rows


def gate(values: Tensor, logits: Tensor, stats: Statistics, weight: Tensor, bias: Tensor) -> Tensor:
    tiling = Tiling.strips(1, *values.shape)
    out = torch.empty(values.shape, dtype=values.dtype, device=values.device)
    _gate_kernel[tiling.grid](
        values,
        values.stride(0),
        logits,
        logits.stride(0),
        stats.mean,
        stats.rstd,
        weight,
        bias,
        out,
        tiling.extent,
        **tiling.constants,
    )
    return out


def gate_backward(
    d_out: Tensor, values: Tensor, logits: Tensor, stats: Statistics, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of the values, of the standardised logits, and of the weight and bias as [2, width]."""
    tiling = Tiling.strips(1, *values.shape)
    d_values = torch.empty(values.shape, dtype=values.dtype, device=values.device)
    d_standard = torch.empty(values.shape, dtype=torch.float32, device=values.device)
    partials = tiling.partials(2, values.device)
    _gate_backward_kernel[tiling.grid](
        d_out,
        d_out.stride(0),
        values,
        values.stride(0),
        logits,
        logits.stride(0),
        stats.mean,
        stats.rstd,
        weight,
        bias,
        d_values,
        d_standard,
        partials,
        tiling.extent,
        **tiling.constants,
    )
    return d_values, d_standard, partials.sum((0, 1))


@triton.jit(do_not_specialize=["batch"])
def _gate_kernel(
    values,
    values_stride,
    logits,
    logits_stride,
    means,
    rstds,
    weights,
    biases,
    out,
    batch,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    _, start, stop, cols = locate(batch, WIDTH, ROWS, COLS)
    mean, rstd, weight, bias = load_norm(means, rstds, weights, biases, cols, WIDTH)
    for top in range(start, stop, ROWS):
        rows = tile_rows(top, ROWS)
        inside = (rows < stop) & (cols < WIDTH)
        standard = (load(logits + rows * logits_stride + cols, inside) - mean) * rstd
        value = load(values + rows * values_stride + cols, inside)
        tl.store(out + rows * WIDTH + cols, value * tl.sigmoid(standard * weight + bias), inside)


@triton.jit(do_not_specialize=["batch"])
def _gate_backward_kernel(
    d_out,
    d_out_stride,
    values,
    values_stride,
    logits,
    logits_stride,
    means,
    rstds,
    weights,
    biases,
    d_values,
    d_standard,
    partials,
    batch,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    group, start, stop, cols = locate(batch, WIDTH, ROWS, COLS)
    mean, rstd, weight, bias = load_norm(means, rstds, weights, biases, cols, WIDTH)
    d_weight = tl.zeros((ROWS, COLS), tl.float32)
    d_bias = tl.zeros((ROWS, COLS), tl.float32)
    for top in range(start, stop, ROWS):
        rows = tile_rows(top, ROWS)
        inside = (rows < stop) & (cols < WIDTH)
        standard = (load(logits + rows * logits_stride + cols, inside) - mean) * rstd
        value = load(values + rows * values_stride + cols, inside)
        grad = load(d_out + rows * d_out_stride + cols, inside)

        opening = tl.sigmoid(standard * weight + bias)
        d_normed = grad * value * opening * (1 - opening)
        tl.store(d_values + rows * WIDTH + cols, grad * opening, inside)
        tl.store(d_standard + rows * WIDTH + cols, d_normed * weight, inside)
        d_weight += d_normed * standard
        d_bias += d_normed
    store_partials(partials, (sum_down(d_weight), sum_down(d_bias)), group, cols, WIDTH)
