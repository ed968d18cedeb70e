from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gatepool_kernels.batch_norm.reference import centre, normalise, widen
from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.frames.state import Frames
from gatepool_kernels.netvlad.state import Clusters

NORM_FLOOR = 1e-6


def working_dtype(assignment: Tensor) -> torch.dtype:
    """The dtype of the matrix products and of the output: autocast's, or else the parameters'."""
    device = assignment.device.type
    autocast = torch.is_autocast_enabled(device) and assignment.dtype != torch.float64
    return torch.get_autocast_dtype(device) if autocast else assignment.dtype


def netvlad(modalities: Sequence[tuple[Frames, Clusters]]) -> Tensor:
    descriptors = [_describe(frames, clusters) for frames, clusters in modalities]
    return torch.cat(descriptors, 1) if len(descriptors) > 1 else descriptors[0]


def soft_assign(logits: Tensor, norm: Norm, lengths: Tensor, groups: int = 1) -> Tensor:
    mask = Frames(logits, lengths).mask
    weights: Tensor = normalise(logits, norm, mask).unflatten(-1, (groups, -1)).softmax(-1).flatten(-2)
    return (weights * mask[..., None]).to(logits.dtype)


def _describe(frames: Frames, clusters: Clusters) -> Tensor:
    assignment, centres, frame_norm, logit_norm = clusters
    dtype, mask = working_dtype(assignment), frames.mask
    gamma, beta = widen(frame_norm.weight), widen(frame_norm.bias)
    centred, rstd = centre(frames.dense(), frame_norm, mask)
    # With gamma and beta folded into what follows, autograd has no reason to go back through stored frames.
    standard = (centred * rstd).to(dtype)
    logits = F.linear(standard, (assignment * gamma).to(dtype)) + (assignment * beta).sum(1)
    weights = soft_assign(logits, logit_norm, frames.lengths).to(dtype)
    mass = widen(weights).sum(1)[..., None]
    residuals = (widen(weights.mT @ standard) * gamma).addcmul_(mass, beta - centres)

    # Both norms follow from the clusters' lengths, so the residuals are scaled only once.
    lengths = residuals.norm(dim=-1, keepdim=True)
    # An empty cluster's residual is zero already, but the floor would scale its gradient past float16.
    scales = (mass != 0) / lengths.clamp(min=NORM_FLOOR)
    scales = scales / (lengths * scales).norm(dim=1, keepdim=True).clamp(min=NORM_FLOOR)
    out: Tensor = (residuals * scales).flatten(1).to(dtype)
    return out
