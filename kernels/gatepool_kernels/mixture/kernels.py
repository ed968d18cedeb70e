"""The experts' mixture. A tile is one video's gates or experts for a strip of classes."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.launch import as_rows
from gatepool_kernels.tiling import TILE_ELEMENTS, Tiling, load, locate, sum_down, tile_rows


def mix(gates: Tensor, experts: Tensor) -> Tensor:
    videos, count, classes = experts.shape
    out = torch.empty(videos, classes, dtype=torch.float32, device=gates.device)
    gates, experts = as_rows(gates.flatten(1)), as_rows(experts.flatten(1))
    grid, constants = _tiling(videos, count, classes)
    _mix_kernel[grid](gates, gates.stride(0), experts, experts.stride(0), out, **constants)
    return out


def mix_backward(d_out: Tensor, gates: Tensor, experts: Tensor) -> tuple[Tensor, Tensor]:
    grid, constants = _tiling(*experts.shape)
    d_gates = torch.empty(gates.shape, dtype=gates.dtype, device=gates.device)
    d_experts = torch.empty(experts.shape, dtype=experts.dtype, device=experts.device)
    d_out, gates, experts = as_rows(d_out), as_rows(gates.flatten(1)), as_rows(experts.flatten(1))
    _mix_backward_kernel[grid](
        d_out,
        d_out.stride(0),
        gates,
        gates.stride(0),
        experts,
        experts.stride(0),
        d_gates,
        d_experts,
        **constants,
    )
    return d_gates, d_experts


def _tiling(videos: int, experts: int, classes: int) -> tuple[tuple[int, int], dict[str, int]]:
    """Strips narrow enough for one tile to hold every gate, since the softmax runs down them."""
    rows = triton.next_power_of_2(experts + 1)
    tiling = Tiling(videos, 1, classes, cols=max(TILE_ELEMENTS // rows, 1))
    return tiling.grid, tiling.constants | {"ROWS": rows, "EXPERTS": experts}


@triton.jit
def _weights_and_opinions(gates, experts, rows, cols, EXPERTS: tl.constexpr, WIDTH: tl.constexpr):
    """The softmax of the gates, and each expert's probability: zero for the last, silent one."""
    logits = load(gates + rows * WIDTH + cols, (rows <= EXPERTS) & (cols < WIDTH))
    logits = tl.where(rows <= EXPERTS, logits, -float("inf"))
    odds = tl.exp(logits - tl.max(logits, 0, keep_dims=True))
    opinions = tl.sigmoid(load(experts + rows * WIDTH + cols, (rows < EXPERTS) & (cols < WIDTH)))
    return odds / sum_down(odds), tl.where(rows < EXPERTS, opinions, 0.0)


@triton.jit
def _mix_kernel(
    gates,
    gates_stride,
    experts,
    experts_stride,
    out,
    EXPERTS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, _, cols = locate(EXPERTS + 1, WIDTH, ROWS, COLS)
    rows = tile_rows(start, ROWS)
    weights, opinions = _weights_and_opinions(
        gates + video * gates_stride, experts + video * experts_stride, rows, cols, EXPERTS, WIDTH
    )
    tl.store(out + video * WIDTH + cols, sum_down(weights * opinions), cols < WIDTH)


@triton.jit
def _mix_backward_kernel(
    d_out,
    d_out_stride,
    gates,
    gates_stride,
    experts,
    experts_stride,
    d_gates,
    d_experts,
    EXPERTS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, _, cols = locate(EXPERTS + 1, WIDTH, ROWS, COLS)
    rows = tile_rows(start, ROWS)
    inside = cols < WIDTH
    weights, opinions = _weights_and_opinions(
        gates + video * gates_stride, experts + video * experts_stride, rows, cols, EXPERTS, WIDTH
    )
    d_opinions = weights * load(d_out + video * d_out_stride + cols, inside)
    d_gate = d_opinions * (opinions - sum_down(weights * opinions))
    d_expert = d_opinions * opinions * (1 - opinions)
    tl.store(d_gates + (video * (EXPERTS + 1) + rows) * WIDTH + cols, d_gate, (rows <= EXPERTS) & inside)
    tl.store(d_experts + (video * EXPERTS + rows) * WIDTH + cols, d_expert, (rows < EXPERTS) & inside)
