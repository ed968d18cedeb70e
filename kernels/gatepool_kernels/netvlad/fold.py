"""Folds the frame BatchNorm's gamma and beta into the assignment weights, and unfolds the gradients."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.tiling import Tiling, load, load_row, locate, store_partials, sum_across, sum_down, tile_rows


def fold(assignment: Tensor, gamma: Tensor, beta: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """`assignment * gamma` in `dtype`, and `assignment @ beta`: the logits' constant shift."""
    tiling = Tiling.whole_rows(1, *assignment.shape)
    folded = torch.empty_like(assignment, dtype=dtype)
    shift = torch.empty(tiling.extent, dtype=torch.float32, device=assignment.device)
    _fold_kernel[tiling.grid](assignment, gamma, beta, folded, shift, tiling.extent, **tiling.constants)
    return folded, shift


def fold_backward(
    d_folded: Tensor,
    d_shift: Tensor | None,
    d_residual_terms: Tensor,
    assignment: Tensor,
    gamma: Tensor,
    beta: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of the assignment weights, of the centres, and of gamma and beta as [2, width].

    `d_residual_terms` is the last result of `describe_backward`. A `d_shift` of None stands for zero.
    """
    tiling = Tiling.strips(1, *assignment.shape)
    d_assignment, d_centres = torch.empty_like(d_folded), torch.empty_like(d_folded)
    partials = tiling.partials(2, assignment.device)
    _fold_backward_kernel[tiling.grid](
        d_folded,
        d_shift,
        d_residual_terms,
        assignment,
        gamma,
        beta,
        d_assignment,
        d_centres,
        partials,
        tiling.extent,
        **tiling.constants,
    )
    return d_assignment, d_centres, partials.sum((0, 1))


@triton.jit(do_not_specialize=["clusters"])
def _fold_kernel(
    assignment,
    gammas,
    betas,
    folded,
    shifts,
    clusters,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    _, start, stop, cols = locate(clusters, WIDTH, ROWS, COLS)
    gamma, beta = load_row(gammas, cols, WIDTH), load_row(betas, cols, WIDTH)
    for top in range(start, stop, ROWS):
        rows = tile_rows(top, ROWS)
        inside = (rows < stop) & (cols < WIDTH)
        weights = load(assignment + rows * WIDTH + cols, inside)
        tl.store(folded + rows * WIDTH + cols, weights * gamma, inside)
        tl.store(shifts + rows, sum_across(weights * beta), rows < stop)


@triton.jit(do_not_specialize=["clusters"])
def _fold_backward_kernel(
    d_folded,
    d_shifts,
    d_residual_terms,
    assignment,
    gammas,
    betas,
    d_assignment,
    d_centres,
    partials,
    clusters,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    group, start, stop, cols = locate(clusters, WIDTH, ROWS, COLS)
    gamma, beta = load_row(gammas, cols, WIDTH), load_row(betas, cols, WIDTH)
    d_gamma = tl.zeros((ROWS, COLS), tl.float32)
    d_beta = tl.zeros((ROWS, COLS), tl.float32)
    for top in range(start, stop, ROWS):
        rows = tile_rows(top, ROWS)
        inside = (rows < stop) & (cols < WIDTH)
        weights = load(assignment + rows * WIDTH + cols, inside)
        grad = load(d_folded + rows * WIDTH + cols, inside)
        d_shift = 0.0 if d_shifts is None else load(d_shifts + rows, rows < stop)
        terms = d_residual_terms + rows * 2 * WIDTH + cols
        d_offset = load(terms + WIDTH, inside)

        tl.store(d_assignment + rows * WIDTH + cols, grad * gamma + d_shift * beta, inside)
        tl.store(d_centres + rows * WIDTH + cols, -d_offset, inside)
        d_gamma += load(terms, inside) + grad * weights
        d_beta += d_offset + d_shift * weights
    store_partials(partials, (sum_down(d_gamma), sum_down(d_beta)), group, cols, WIDTH)
