"""AdamW and the gradient's norm, from a stored gradient or from tiles of one formed in registers."""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.adam.state import AdamState, AdamStep, Factors
from gatepool_kernels.launch import as_rows
from gatepool_kernels.tiling import load

UPDATE_BLOCK = 1024
NORM_BLOCK = 4096


class Tile(NamedTuple):
    """A program's part of the weight, and how many half-precision samples it multiplies at a time."""

    rows: int
    cols: int
    samples: int
    warps: int


# The update is bound by the weight and moments, and small tiles keep many of their loads in flight.
UPDATE_TILE = Tile(64, 32, 64, 4)
# The norm is bound by the factors, which larger tiles read fewer times.
NORM_TILE = Tile(128, 64, 32, 8)


def adam_update(state: AdamState, gradient: Tensor | Factors, scale: Tensor, step: AdamStep) -> None:
    size = state.weight.numel()
    if not size:
        return
    tensors = state.weight, state.mean, state.square, state.copy, scale, step.learning_rate, step.count, step.skip
    # Near 1, float32 holds a beta too coarsely for its complement or its powers.
    complements = (1.0 - beta for beta in step.betas)
    logarithms = (math.log(max(beta, 1e-30)) for beta in step.betas)
    settings = float(state.penalty), float(state.weight_decay), float(step.eps), *complements, *logarithms
    if isinstance(gradient, Factors):
        programs, factors = _tiled(gradient, UPDATE_TILE)
        _update_from_factors_kernel[(programs,)](*tensors, *settings, **factors)
    else:
        programs = triton.cdiv(size, UPDATE_BLOCK)
        _update_kernel[(programs,)](*tensors, *settings, gradient.contiguous(), size, BLOCK=UPDATE_BLOCK)


def square_norm(state: AdamState, gradient: Tensor | Factors) -> Tensor:
    size = state.weight.numel()
    if not size:
        return state.weight.new_zeros(())
    penalised = state.weight if state.penalty else None, float(state.penalty)
    if isinstance(gradient, Factors):
        programs, factors = _tiled(gradient, NORM_TILE)
        partials = state.weight.new_empty(programs)
        _norm_from_factors_kernel[(programs,)](partials, *penalised, **factors)
    else:
        programs = triton.cdiv(size, NORM_BLOCK)
        partials = state.weight.new_empty(programs)
        _norm_kernel[(programs,)](partials, *penalised, gradient.contiguous(), size, BLOCK=NORM_BLOCK)
    return partials.view(()) if programs == 1 else partials.sum()


def _tiled(factors: Factors, tile: Tile) -> tuple[int, dict[str, Any]]:
    """The number of programs, and the arguments that describe the product."""
    inputs, gradients = (as_rows(factor) for factor in factors)
    (samples, height), width = inputs.shape, gradients.shape[1]
    # The interpreter multiplies bfloat16 as if it were integers.
    misread = inputs.dtype == torch.bfloat16 and triton.knobs.runtime.interpret
    half = inputs.dtype == gradients.dtype != torch.float32 and not misread
    return triton.cdiv(height, tile.rows) * triton.cdiv(width, tile.cols), {
        "inputs": inputs,
        "output_gradients": gradients,
        "samples": samples,
        # As constants, sizes like 3,862 show the alignment they have. As arguments they would show none.
        "IN": height,
        "OUT": width,
        "IN_STRIDE": inputs.stride(0),
        "OUT_STRIDE": gradients.stride(0),
        "ROWS": tile.rows,
        "COLS": tile.cols,
        "DEPTH": tile.samples if half else 16,
        "HALF": half,
        "num_warps": tile.warps,
        "num_stages": 3,
    }


@triton.jit
def _bias_correction(count, log_beta):
    """1 - beta ** count, by a series where the subtraction would cancel."""
    x = count * log_beta
    small = tl.maximum(x, -0.25)
    series = -small * (1 + small * (1 / 2 + small * (1 / 6 + small * (1 / 24 + small * (1 / 120 + small / 720)))))
    return tl.where(x > -0.25, series, 1 - tl.exp(x))


@triton.jit
def _load_state(state, offsets, inside):
    return load(state[0] + offsets, inside), load(state[1] + offsets, inside), load(state[2] + offsets, inside)


@triton.jit
def _adam(state, copies, offsets, inside, old, gradient, scalars, settings):
    """Steps from `old`, the result of `_load_state`, and stores."""
    weight, mean, square = old
    scale, learning_rate, count, skip = scalars
    penalty, weight_decay, eps, mean_rate, square_rate, log_beta1, log_beta2 = settings
    rate, updates = tl.load(learning_rate), tl.load(count)

    gradient = tl.load(scale) * (gradient + penalty * weight)
    mean += mean_rate * (gradient - mean)
    square += square_rate * (gradient * gradient - square)
    deviation = tl.sqrt(square) * tl.rsqrt(_bias_correction(updates, log_beta2)) + eps
    weight = weight * (1 - rate * weight_decay) - rate / _bias_correction(updates, log_beta1) * mean / deviation

    # Skips are rare, and a branch at the top would make every program's loads wait for this one.
    inside &= tl.load(skip) == 0
    tl.store(state[0] + offsets, weight, inside)
    tl.store(state[1] + offsets, mean, inside)
    tl.store(state[2] + offsets, square, inside)
    if copies is not None:
        tl.store(copies + offsets, weight, inside)


@triton.jit
def _penalised_squares(gradient, weights, penalty, offsets, inside):
    if weights is not None:
        gradient += penalty * load(weights + offsets, inside)
    return tl.sum(tl.where(inside, gradient * gradient, 0.0))


@triton.jit
def _elements(COUNT: tl.constexpr):
    """Four to a thread in every dtype, or values would cross shared memory between their load and their store."""
    return tl.max_contiguous(tl.arange(0, COUNT), 4)


@triton.jit
def _locate_block(size, BLOCK: tl.constexpr):
    """Offsets, and whether all are inside. Only a block that is known to be whole gets vector loads."""
    start = tl.program_id(0).to(tl.int64) * BLOCK
    return start + _elements(BLOCK), start + BLOCK <= size


@triton.jit
def _locate_tile(IN: tl.constexpr, OUT: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr):
    """A tile's corner, and its offsets and mask. Neighbours share rows, so the inputs leave memory once."""
    across: tl.constexpr = (OUT + COLS - 1) // COLS
    top, left = (tl.program_id(0) // across).to(tl.int64) * ROWS, (tl.program_id(0) % across).to(tl.int64) * COLS
    rows, cols = top + tl.arange(0, ROWS)[:, None], left + _elements(COLS)[None, :]
    return top, left, rows * OUT + cols, (rows < IN) & (cols < OUT)


@triton.jit
def _product(
    inputs,
    output_gradients,
    samples,
    top,
    left,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    IN_STRIDE: tl.constexpr,
    OUT_STRIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    DEPTH: tl.constexpr,
    HALF: tl.constexpr,
):
    """A tile of `inputs.T @ output_gradients`."""
    rows, cols = top + tl.arange(0, ROWS)[:, None], left + tl.arange(0, COLS)[None, :]
    total = tl.zeros((ROWS, COLS), tl.float32)
    for first in range(0, samples, DEPTH):
        sample = first + tl.arange(0, DEPTH)
        across, down = sample[None, :], sample[:, None]
        x = tl.load(inputs + rows + across.to(tl.int64) * IN_STRIDE, (rows < IN) & (across < samples), 0.0)
        g = tl.load(output_gradients + cols + down.to(tl.int64) * OUT_STRIDE, (cols < OUT) & (down < samples), 0.0)
        if HALF:
            total = tl.dot(x, g, total)
        else:
            # Three tensor-core products come close to float32, where the default would keep ten bits.
            total = tl.dot(x.to(tl.float32), g.to(tl.float32), total, input_precision="tf32x3")
    return total


@triton.jit(do_not_specialize=["size", "scale", "learning_rate", "count", "skip"])
def _update_kernel(
    weights,
    means,
    squares,
    copies,
    scale,
    learning_rate,
    count,
    skip,
    penalty,
    weight_decay,
    eps,
    mean_rate,
    square_rate,
    log_beta1,
    log_beta2,
    gradients,
    size,
    BLOCK: tl.constexpr,
):
    state, scalars = (weights, means, squares), (scale, learning_rate, count, skip)
    settings = penalty, weight_decay, eps, mean_rate, square_rate, log_beta1, log_beta2
    offsets, whole = _locate_block(size, BLOCK)
    for WHOLE in tl.static_range(2):
        if whole == WHOLE:
            inside = (offsets < size) | (WHOLE == 1)
            old = _load_state(state, offsets, inside)
            _adam(state, copies, offsets, inside, old, load(gradients + offsets, inside), scalars, settings)


@triton.jit(do_not_specialize=["samples", "scale", "learning_rate", "count", "skip"])
def _update_from_factors_kernel(
    weights,
    means,
    squares,
    copies,
    scale,
    learning_rate,
    count,
    skip,
    penalty,
    weight_decay,
    eps,
    mean_rate,
    square_rate,
    log_beta1,
    log_beta2,
    inputs,
    output_gradients,
    samples,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    IN_STRIDE: tl.constexpr,
    OUT_STRIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    DEPTH: tl.constexpr,
    HALF: tl.constexpr,
):
    state, scalars = (weights, means, squares), (scale, learning_rate, count, skip)
    settings = penalty, weight_decay, eps, mean_rate, square_rate, log_beta1, log_beta2
    top, left, offsets, inside = _locate_tile(IN, OUT, ROWS, COLS)
    # Asked for first, these arrive while the product runs.
    old = _load_state(state, offsets, inside)
    gradient = _product(
        inputs, output_gradients, samples, top, left, IN, OUT, IN_STRIDE, OUT_STRIDE, ROWS, COLS, DEPTH, HALF
    )
    _adam(state, copies, offsets, inside, old, gradient, scalars, settings)


@triton.jit(do_not_specialize=["size"])
def _norm_kernel(partials, weights, penalty, gradients, size, BLOCK: tl.constexpr):
    offsets, whole = _locate_block(size, BLOCK)
    for WHOLE in tl.static_range(2):
        if whole == WHOLE:
            inside = (offsets < size) | (WHOLE == 1)
            total = _penalised_squares(load(gradients + offsets, inside), weights, penalty, offsets, inside)
            tl.store(partials + tl.program_id(0), total)


@triton.jit(do_not_specialize=["samples"])
def _norm_from_factors_kernel(
    partials,
    weights,
    penalty,
    inputs,
    output_gradients,
    samples,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    IN_STRIDE: tl.constexpr,
    OUT_STRIDE: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    DEPTH: tl.constexpr,
    HALF: tl.constexpr,
):
    top, left, offsets, inside = _locate_tile(IN, OUT, ROWS, COLS)
    gradient = _product(
        inputs, output_gradients, samples, top, left, IN, OUT, IN_STRIDE, OUT_STRIDE, ROWS, COLS, DEPTH, HALF
    )
    tl.store(partials + tl.program_id(0), _penalised_squares(gradient, weights, penalty, offsets, inside))
