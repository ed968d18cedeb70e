from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from gatepool_kernels.frames.state import Frames

SQUARE_FLOOR = 1e-12


def unit_scales(modalities: Sequence[Frames]) -> Tensor:
    longest = max(frames.extent for frames in modalities)
    norms = [F.pad(frames.dense().norm(dim=-1), (0, longest - frames.extent)) for frames in modalities]
    return torch.stack(norms).square().sum(0).clamp(min=SQUARE_FLOOR).rsqrt()
