"""The soft assignment of frames to clusters: softmax(BatchNorm(logits)), and zero for padding."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.batch_norm.standardise import load_norm
from gatepool_kernels.batch_norm.statistics import Statistics
from gatepool_kernels.tiling import (
    Tiling,
    covering,
    load,
    load_row,
    locate,
    padding_start,
    stages,
    store_partials,
    sum_across,
    sum_down,
    tile_rows,
)


def assign(
    logits: Tensor, lengths: Tensor | None, stats: Statistics, weight: Tensor, bias: Tensor, groups: int = 1
) -> tuple[Tensor, Tensor]:
    """The assignments [videos, frames, clusters], and their sum over frames: each cluster's mass."""
    tiling = _tiling(logits, groups)
    assignments, partials = torch.empty_like(logits), tiling.partials(1, logits.device)
    _assign_kernel[tiling.grid](
        logits,
        lengths,
        stats.mean,
        stats.rstd,
        weight,
        bias,
        assignments,
        partials,
        tiling.extent,
        **tiling.constants,
    )
    return assignments, partials.sum((1, 2))


def assign_backward(
    d_assignments: Tensor,
    d_mass: Tensor,
    logits: Tensor,
    lengths: Tensor | None,
    stats: Statistics,
    weight: Tensor,
    bias: Tensor,
    groups: int = 1,
) -> tuple[Tensor, Tensor]:
    """Gradients of the standardised logits, over `d_assignments` but for its padding, and of the weight and bias."""
    tiling = _tiling(logits, groups)
    partials = tiling.partials(2, logits.device)
    _assign_backward_kernel[tiling.grid](
        d_assignments,
        d_mass,
        logits,
        lengths,
        stats.mean,
        stats.rstd,
        weight,
        bias,
        partials,
        tiling.extent,
        **tiling.constants,
    )
    return d_assignments, partials.sum((0, 1))


def _tiling(logits: Tensor, groups: int) -> Tiling:
    """The softmax runs along a strip, so each of several groups must be as wide as one."""
    videos, frames, width = logits.shape
    return Tiling(videos, frames, width, covering(width // groups))


@triton.jit
def _softmax(scores, real_rows, real_cols):
    scores = tl.where(real_cols, scores, -float("inf"))
    odds = tl.exp(scores - tl.max(scores, 1, keep_dims=True))
    return tl.where(real_rows, odds * (1 / sum_across(odds)), 0.0)


@triton.jit(do_not_specialize=["frames"])
def _assign_kernel(
    logits,
    lengths,
    means,
    rstds,
    weights,
    biases,
    assignments,
    partials,
    frames,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, stop, cols = locate(frames, WIDTH, ROWS, COLS)
    padding = padding_start(lengths, video, stop)
    inside = cols < WIDTH
    mean, rstd, weight, bias = load_norm(means, rstds, weights, biases, cols, WIDTH)
    mass = tl.zeros((ROWS, COLS), tl.float32)
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        frame = tile_rows(top, ROWS)
        offsets = (video * frames + frame) * WIDTH + cols
        standard = (load(logits + offsets, (frame < padding) & inside) - mean) * rstd
        assignment = _softmax(standard * weight + bias, frame < padding, inside)
        # The mass must add up the same rounded numbers that will weight the frames.
        rounded = assignment.to(assignments.dtype.element_ty)
        tl.store(assignments + offsets, rounded, (frame < stop) & inside)
        mass += rounded.to(tl.float32)
    store_partials(partials, (sum_down(mass),), video, cols, WIDTH)


@triton.jit(do_not_specialize=["frames"])
def _assign_backward_kernel(
    d_assignments,
    d_masses,
    logits,
    lengths,
    means,
    rstds,
    weights,
    biases,
    partials,
    frames,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, stop, cols = locate(frames, WIDTH, ROWS, COLS)
    stop = padding_start(lengths, video, stop)
    inside = cols < WIDTH
    mean, rstd, weight, bias = load_norm(means, rstds, weights, biases, cols, WIDTH)
    d_mass = load_row(d_masses + video * WIDTH, cols, WIDTH)
    d_weight = tl.zeros((ROWS, COLS), tl.float32)
    d_bias = tl.zeros((ROWS, COLS), tl.float32)
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        frame = tile_rows(top, ROWS)
        offsets = (video * frames + frame) * WIDTH + cols
        real = (frame < stop) & inside
        standard = (load(logits + offsets, real) - mean) * rstd
        grad = load(d_assignments + offsets, real) + d_mass

        assignment = _softmax(standard * weight + bias, frame < stop, inside)
        d_normed = assignment * (grad - sum_across(assignment * grad))
        tl.store(d_assignments + offsets, d_normed * weight, real)
        d_weight += d_normed * standard
        d_bias += d_normed
    store_partials(partials, (sum_down(d_weight), sum_down(d_bias)), video, cols, WIDTH)
