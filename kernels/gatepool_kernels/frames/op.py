from collections.abc import Sequence

import torch
from torch import Tensor

from gatepool_kernels.backend import backend_for
from gatepool_kernels.frames import kernels, reference
from gatepool_kernels.frames.checks import check_modalities
from gatepool_kernels.frames.state import Frames
from gatepool_kernels.launch import launching_on, uncompiled


def unit_scales(modalities: Sequence[Frames]) -> Tensor:
    """[batch, most frames]: what gives each frame unit length over these modalities together. It has no gradient."""
    check_modalities(modalities)
    device = modalities[0].values.device
    is_triton = backend_for(device) == "triton"
    with torch.no_grad(), launching_on(device):
        scales: Tensor = (uncompiled(kernels.unit_scales) if is_triton else reference.unit_scales)(modalities)
        return scales
