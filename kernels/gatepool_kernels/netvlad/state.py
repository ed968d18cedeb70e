from typing import NamedTuple

from torch import Tensor

from gatepool_kernels.batch_norm.state import Norm


class Clusters(NamedTuple):
    """What NetVLAD has learned for one modality."""

    assignment: Tensor
    """[clusters, width]"""
    centres: Tensor
    """[clusters, width]"""
    frame_norm: Norm
    logit_norm: Norm
