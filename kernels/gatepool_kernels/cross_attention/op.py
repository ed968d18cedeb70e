from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from gatepool_kernels.backend import backend_for
from gatepool_kernels.checks import check_axes, check_floats, check_lengths, check_positive
from gatepool_kernels.cross_attention import reference
from gatepool_kernels.cross_attention.kernels import Tiles, attend, attend_backward, fits
from gatepool_kernels.launch import launching_on, uncompiled


def cross_attention(
    affinity: Tensor,
    gram: Tensor,
    query_lengths: Tensor,
    context_lengths: Tensor,
    sharpness: float,
    *,
    steering: Tensor | None = None,
    with_weights: bool = False,
) -> tuple[Tensor, Tensor | None]:
    """SCAN's attention for every pair, without the attended vectors. docs/kernels.md derives it.

    `affinity` is [A, B, queries, contexts]: the products of unit queries with the contexts of item b, whose Gram
    matrices are `gram`. `query_lengths` is [A, B] or broadcasts to it, and `context_lengths` is [B]. `steering`
    takes `affinity`'s place in the attention alone.

    Gives each query's cosine with what it attends to, [A, B, queries] in at least float32, and if asked the weights.
    Both are zero for padding.
    """
    check_axes("affinity", affinity, "query items", "context items", "queries", "contexts")
    (*pairs, queries, contexts), device = affinity.shape, affinity.device
    check_positive(queries=queries, contexts=contexts)
    check_floats("affinity", affinity, affinity.shape, device)
    check_floats("gram", gram, (pairs[1], contexts, contexts), device)
    if steering is not None:
        check_floats("steering", steering, affinity.shape, device)
    check_lengths(context_lengths, pairs[1], device)
    query_lengths = query_lengths.to(device).expand(pairs)

    with launching_on(device):
        if backend_for(device) == "reference" or not fits(queries, contexts):
            relevance, weights = reference.cross_attention(
                affinity, steering, gram, query_lengths, context_lengths, sharpness
            )
        else:
            relevance, weights = uncompiled(_CrossAttention.apply)(
                affinity, steering, gram, query_lengths, context_lengths, sharpness, with_weights
            )
    return relevance, weights if with_weights else None


class _CrossAttention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> tuple[Tensor, Tensor | None]:
        *tensors, ctx.sharpness, with_weights = arguments
        tiles = Tiles.of(*tensors)
        ctx.save_for_backward(*tiles)
        return attend(tiles, ctx.sharpness, with_weights)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_relevance: Tensor, d_weights: Tensor | None) -> tuple[Tensor | None, ...]:
        with launching_on(d_relevance.device):
            gradients = attend_backward(Tiles(*ctx.saved_tensors), ctx.sharpness, d_relevance, d_weights)
        return *gradients, None, None, None, None
