"""A tile is one pair's affinities, [queries, contexts]. A program keeps one Gram matrix and walks down the pairs."""

from typing import Any, NamedTuple, Self

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.cross_attention import reference
from gatepool_kernels.tiling import covering, load, sum_across, sum_down

SLOPE = tl.constexpr(reference.SLOPE)
LEAST_COLUMN, LEAST_ATTENDED = tl.constexpr(reference.LEAST_COLUMN), tl.constexpr(reference.LEAST_ATTENDED)
_MOST_CONTEXTS, _MOST_ELEMENTS = 64, 4096
_RUN = 16
_SIZES = ["stride_a", "stride_b", "stride_q", "lengths_stride_a", "lengths_stride_b", "items", "queries", "contexts"]


def fits(queries: int, contexts: int) -> bool:
    """Whether a pair's tiles and Gram matrix fit in a program's registers."""
    return bool(contexts <= _MOST_CONTEXTS and covering(queries) * covering(contexts) <= _MOST_ELEMENTS)


class Tiles(NamedTuple):
    affinity: Tensor
    steering: Tensor | None
    gram: Tensor
    query_lengths: Tensor
    context_lengths: Tensor

    @classmethod
    def of(cls, affinity: Tensor, steering: Tensor | None, gram: Tensor, queries: Tensor, contexts: Tensor) -> Self:
        """The affinities are read where their product left them, unless `steering` must share their strides."""
        if steering is not None or affinity.stride(3) != 1:
            affinity = affinity.contiguous()
        steering = None if steering is None else steering.contiguous()
        return cls(affinity, steering, gram.contiguous(), queries, contexts.contiguous())

    @property
    def arguments(self) -> tuple[Any, ...]:
        items, _, queries, contexts = self.affinity.shape
        return *self, *self.affinity.stride()[:3], *self.query_lengths.stride(), items, queries, contexts

    @property
    def grid(self) -> tuple[int, int]:
        return self.affinity.shape[1], triton.cdiv(len(self.affinity), _RUN)

    def constants(self, elements_per_thread: int) -> dict[str, Any]:
        rows, cols = map(covering, self.affinity.shape[2:])
        precision = "tf32x3" if self.gram.dtype == torch.float32 else "tf32"
        warps = min(8, max(1, max(rows, cols) * cols // (32 * elements_per_thread)))
        return {"RUN": _RUN, "ROWS": rows, "COLS": cols, "PRECISION": precision, "num_warps": warps, "num_stages": 1}


def attend(tiles: Tiles, sharpness: float, with_weights: bool) -> tuple[Tensor, Tensor | None]:
    affinity = tiles.affinity
    relevance = affinity.new_empty(affinity.shape[:3], dtype=torch.float32)
    weights = affinity.new_empty(affinity.shape) if with_weights else None
    _attend_kernel[tiles.grid](*tiles.arguments, sharpness, relevance, weights, **tiles.constants(32))
    return relevance, weights


def attend_backward(
    tiles: Tiles, sharpness: float, d_relevance: Tensor, d_weights: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor]:
    """The gradients of the affinity, the steering and the Gram matrices."""
    d_affinity = tiles.affinity.new_empty(tiles.affinity.shape)
    d_steering = None if tiles.steering is None else torch.empty_like(tiles.steering)
    weights, scaled = d_relevance.new_empty(2, *d_affinity.shape)
    upstream = d_relevance.contiguous(), None if d_weights is None else d_weights.contiguous()
    _attend_backward_kernel[tiles.grid](
        *tiles.arguments, sharpness, *upstream, d_affinity, d_steering, weights, scaled, **tiles.constants(16)
    )
    # Summed in the kernel, a second matrix of the Gram matrix's size would not fit in its registers.
    return d_affinity, d_steering, torch.einsum("abqc,abqd->bcd", scaled, weights).to(tiles.gram.dtype)


@triton.jit
def _load_gram(grams, context_lengths, b, contexts, COLS: tl.constexpr):
    """Item b's Gram matrix and length."""
    length = tl.minimum(tl.load(context_lengths + b), contexts)
    down, across = tl.arange(0, COLS)[:, None], tl.arange(0, COLS)[None, :]
    offsets = (b * contexts + down) * contexts + across
    return load(grams + offsets, (down < length) & (across < length)), length


@triton.jit
def _attention(affinities, steerings, offsets, real, gram, sharpness, PRECISION: tl.constexpr):
    affinity = load(affinities + offsets, real)
    steering = affinity if steerings is None else load(steerings + offsets, real)
    rectified = tl.where(steering > 0, steering, SLOPE * steering)
    scale = tl.rsqrt(tl.maximum(sum_down(rectified * rectified), LEAST_COLUMN, tl.PropagateNan.ALL))
    unit = rectified * scale
    logits = tl.where(real, sharpness * unit, -1e30)
    odds = tl.where(real, tl.exp(logits - tl.max(logits, 1, keep_dims=True)), 0.0)
    weights = odds * (1 / tl.maximum(sum_across(odds), 1.0))
    return affinity, unit, scale, weights, tl.dot(weights, gram, input_precision=PRECISION)


@triton.jit(do_not_specialize=_SIZES)
def _attend_kernel(
    affinities,
    steerings,
    grams,
    query_lengths,
    context_lengths,
    stride_a,
    stride_b,
    stride_q,
    lengths_stride_a,
    lengths_stride_b,
    items,
    queries,
    contexts,
    sharpness,
    relevances,
    all_weights,
    RUN: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    PRECISION: tl.constexpr,
):
    b = tl.program_id(0).to(tl.int64)
    rows, cols = tl.arange(0, ROWS)[:, None], tl.arange(0, COLS)[None, :]
    gram, length = _load_gram(grams, context_lengths, b, contexts, COLS)
    for item in range(tl.program_id(1) * RUN, tl.minimum((tl.program_id(1) + 1) * RUN, items)):
        a = tl.cast(item, tl.int64)
        query_length = tl.minimum(tl.load(query_lengths + a * lengths_stride_a + b * lengths_stride_b), queries)
        offsets = a * stride_a + b * stride_b + rows.to(tl.int64) * stride_q + cols
        real = (rows < query_length) & (cols < length)
        affinity, _unit, _scale, weights, spread = _attention(
            affinities, steerings, offsets, real, gram, sharpness, PRECISION
        )
        relevance = sum_across(weights * affinity) * tl.rsqrt(tl.maximum(sum_across(weights * spread), LEAST_ATTENDED))
        places = (a * tl.num_programs(0) + b) * queries + rows
        tl.store(relevances + places, relevance, rows < queries)
        if all_weights is not None:
            tl.store(all_weights + places * contexts + cols, weights, (rows < queries) & (cols < contexts))


@triton.jit(do_not_specialize=_SIZES)
def _attend_backward_kernel(
    affinities,
    steerings,
    grams,
    query_lengths,
    context_lengths,
    stride_a,
    stride_b,
    stride_q,
    lengths_stride_a,
    lengths_stride_b,
    items,
    queries,
    contexts,
    sharpness,
    d_relevances,
    d_all_weights,
    d_affinities,
    d_steerings,
    all_weights,
    all_scaled,
    RUN: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
    PRECISION: tl.constexpr,
):
    b = tl.program_id(0).to(tl.int64)
    rows, cols = tl.arange(0, ROWS)[:, None], tl.arange(0, COLS)[None, :]
    gram, length = _load_gram(grams, context_lengths, b, contexts, COLS)
    for item in range(tl.program_id(1) * RUN, tl.minimum((tl.program_id(1) + 1) * RUN, items)):
        a = tl.cast(item, tl.int64)
        query_length = tl.minimum(tl.load(query_lengths + a * lengths_stride_a + b * lengths_stride_b), queries)
        offsets = a * stride_a + b * stride_b + rows.to(tl.int64) * stride_q + cols
        real = (rows < query_length) & (cols < length)
        affinity, unit, scale, weights, spread = _attention(
            affinities, steerings, offsets, real, gram, sharpness, PRECISION
        )
        square = sum_across(weights * spread)
        reciprocal = tl.rsqrt(tl.maximum(square, LEAST_ATTENDED))

        places = (a * tl.num_programs(0) + b) * queries + rows
        d_product = load(d_relevances + places, rows < query_length) * reciprocal
        d_square = -0.5 * d_product * sum_across(weights * affinity) * reciprocal * reciprocal
        d_square = tl.where(square > LEAST_ATTENDED, d_square, 0.0)
        d_weights = d_product * affinity + 2 * d_square * spread
        places, inside = places * contexts + cols, (rows < queries) & (cols < contexts)
        tl.store(all_weights + places, weights, inside)
        tl.store(all_scaled + places, d_square * weights, inside)
        if d_all_weights is not None:
            d_weights += load(d_all_weights + places, real)

        d_unit = sharpness * weights * (d_weights - sum_across(weights * d_weights))
        d_steering = scale * (d_unit - unit * sum_down(d_unit * unit)) * tl.where(unit > 0, 1.0, SLOPE)
        if steerings is None:
            tl.store(d_affinities + places, d_product * weights + d_steering, inside)
        else:
            tl.store(d_affinities + places, d_product * weights, inside)
            tl.store(d_steerings + places, d_steering, inside)
