import torch
import torch.nn.functional as F
from torch import Tensor

from gatepool_kernels.batch_norm.reference import widen

SLOPE = 0.1
LEAST_COLUMN, LEAST_ATTENDED = 1e-16, 1e-8
"""Floors for two squared lengths. The second comes from a Gram matrix, whose rounding can make it negative."""


def cross_attention(
    affinity: Tensor, steering: Tensor | None, gram: Tensor, queries: Tensor, contexts: Tensor, sharpness: float
) -> tuple[Tensor, Tensor]:
    *_, rows, cols = affinity.shape
    real_rows = torch.arange(rows, device=gram.device) < queries[..., None]
    real_cols = torch.arange(cols, device=gram.device) < contexts[:, None]
    # As [context items, contexts, query items, queries], the softmax runs down long rows and one product serves all.
    real = real_cols[:, :, None, None] & real_rows.transpose(0, 1)[:, None]

    def arranged(pairs: Tensor) -> Tensor:
        return widen(pairs.permute(1, 3, 0, 2)).where(real, 0).contiguous()

    own = arranged(affinity)
    rectified = F.leaky_relu(own if steering is None else arranged(steering), SLOPE)
    scales = sharpness * (rectified * rectified).sum(-1, keepdim=True).clamp(min=LEAST_COLUMN).rsqrt()
    hidden = (~real_cols[:, :, None, None]).to(own.dtype) * torch.finfo(own.dtype).min
    weights = torch.addcmul(hidden, rectified, scales).softmax(1) * real.any(1, keepdim=True)
    gram = widen(gram).where(real_cols[:, None] & real_cols[..., None], 0)
    spread = (gram @ weights.flatten(2)).view(weights.shape)
    relevance = (weights * own).sum(1) * (weights * spread).sum(1).clamp(min=LEAST_ATTENDED).rsqrt()
    return relevance.transpose(0, 1), weights.permute(2, 0, 3, 1).to(affinity.dtype)
