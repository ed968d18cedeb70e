import torch
import torch.nn.functional as F
from torch import Tensor

from gatepool_kernels.batch_norm.reference import batch_norm, widen
from gatepool_kernels.batch_norm.state import Norm

NORM_FLOOR = 1e-6


def netvlad(
    frames: Tensor, lengths: Tensor, assignment: Tensor, centres: Tensor, frame_norm: Norm, logit_norm: Norm
) -> Tensor:
    mask = torch.arange(frames.shape[1], device=frames.device) < lengths[:, None]
    x = batch_norm(frames.where(mask[..., None], 0), frame_norm, mask)
    weights = batch_norm(F.linear(x, assignment), logit_norm, mask).softmax(-1) * mask[..., None]
    residuals = widen(weights.mT @ x) - weights.sum(1)[..., None] * centres
    return F.normalize(F.normalize(residuals, dim=-1, eps=NORM_FLOOR).flatten(1), dim=-1, eps=NORM_FLOOR)
