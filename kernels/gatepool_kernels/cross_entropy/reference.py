import torch
from torch import Tensor

from gatepool_kernels.batch_norm.reference import widen

LOG_FLOOR = 1e-5


def cross_entropy(probabilities: Tensor, labels: Tensor) -> Tensor:
    videos, classes = probabilities.shape
    # Whatever is not a class lands in a first or a last column, and both are then dropped.
    targets = torch.zeros(videos, classes + 2, dtype=torch.bool, device=labels.device)
    targets = targets.scatter_(1, labels.clamp(-1, classes) + 1, True)[:, 1:-1]
    probabilities = widen(probabilities)
    return -(torch.where(targets, probabilities, 1 - probabilities) + LOG_FLOOR).log().sum() / max(videos, 1)
