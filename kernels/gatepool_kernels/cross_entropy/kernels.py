"""The multi-label loss. A program takes a strip of one video's classes, and finds its labels among them."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.cross_entropy.reference import LOG_FLOOR
from gatepool_kernels.tiling import TILE_ELEMENTS, Tiling, load, locate

FLOOR = tl.constexpr(LOG_FLOOR)


def loss(probabilities: Tensor, labels: Tensor) -> Tensor:
    tiling = _tiling(probabilities)
    partials = torch.empty(tiling.grid[0], dtype=torch.float32, device=probabilities.device)
    _loss_kernel[tiling.grid](
        probabilities, probabilities.stride(0), labels, labels.shape[1], partials, tiling.groups, **tiling.constants
    )
    return partials.sum()


def loss_backward(d_out: Tensor, probabilities: Tensor, labels: Tensor) -> Tensor:
    tiling = _tiling(probabilities)
    d_probabilities = torch.empty(probabilities.shape, dtype=probabilities.dtype, device=probabilities.device)
    _loss_backward_kernel[tiling.grid](
        d_out,
        probabilities,
        probabilities.stride(0),
        labels,
        labels.shape[1],
        d_probabilities,
        tiling.groups,
        **tiling.constants,
    )
    return d_probabilities


def _tiling(probabilities: Tensor) -> Tiling:
    return Tiling(len(probabilities), 1, probabilities.shape[1], cols=TILE_ELEMENTS)


@triton.jit
def _likelihoods(probabilities, labels, slots, cols, WIDTH: tl.constexpr):
    """The floored probability of the right answer for each class, and whether that answer is yes."""
    probability = load(probabilities + cols, cols < WIDTH)
    true = cols < 0
    for slot in range(slots):
        label = tl.load(labels + slot)
        true |= cols == tl.where((label >= 0) & (label < WIDTH), label, -1).to(tl.int32)
    return tl.where(true, probability, 1 - probability) + FLOOR, true


@triton.jit(do_not_specialize=["labels", "slots", "videos"])
def _loss_kernel(
    probabilities, stride, labels, slots, partials, videos, WIDTH: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr
):
    video, _, _, cols = locate(1, WIDTH, ROWS, COLS)
    likelihood, _ = _likelihoods(probabilities + video * stride, labels + video * slots, slots, cols, WIDTH)
    tl.store(partials + tl.program_id(0), -tl.sum(tl.where(cols < WIDTH, tl.log(likelihood), 0.0)) / videos)


@triton.jit(do_not_specialize=["d_out", "labels", "slots", "videos"])
def _loss_backward_kernel(
    d_out,
    probabilities,
    stride,
    labels,
    slots,
    d_probabilities,
    videos,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, _, _, cols = locate(1, WIDTH, ROWS, COLS)
    share = tl.load(d_out) / videos
    likelihood, true = _likelihoods(probabilities + video * stride, labels + video * slots, slots, cols, WIDTH)
    tl.store(d_probabilities + video * WIDTH + cols, tl.where(true, -share, share) / likelihood, cols < WIDTH)
