from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gatepool_kernels.batch_norm.reference import batch_norm, widen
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


def _describe(frames: Frames, clusters: Clusters) -> Tensor:
    assignment, centres, frame_norm, logit_norm = clusters
    dtype, mask = working_dtype(assignment), frames.mask
    x = batch_norm(frames.dense(), frame_norm, mask).to(dtype)
    weights = (batch_norm(F.linear(x, assignment), logit_norm, mask).softmax(-1) * mask[..., None]).to(dtype)
    mass = widen(weights).sum(1)[..., None]
    # An empty cluster's residual is zero already, but the floor would scale its gradient past float16.
    residuals = (widen(weights.mT @ x) - mass * centres).where(mass != 0, 0)
    directions = F.normalize(residuals, dim=-1, eps=NORM_FLOOR)
    return F.normalize(directions.flatten(1), dim=-1, eps=NORM_FLOOR).to(dtype)
