"""Triton kernels for learnable pooling, gating and their training, each with a plain-torch reference."""

from gatepool_kernels.adam import AdamState, AdamStep, Factors, adam_update, square_norm
from gatepool_kernels.backend import Backend, backend_for, use_backend
from gatepool_kernels.batch_norm import Norm, batch_norm
from gatepool_kernels.context_gate import context_gate
from gatepool_kernels.cross_attention import cross_attention
from gatepool_kernels.cross_entropy import cross_entropy
from gatepool_kernels.frames import Frames, unit_scales
from gatepool_kernels.mixture import mixture
from gatepool_kernels.netvlad import Clusters, netvlad, soft_assign

__all__ = [
    "AdamState",
    "AdamStep",
    "Backend",
    "Clusters",
    "Factors",
    "Frames",
    "Norm",
    "adam_update",
    "backend_for",
    "batch_norm",
    "context_gate",
    "cross_attention",
    "cross_entropy",
    "mixture",
    "netvlad",
    "soft_assign",
    "square_norm",
    "unit_scales",
    "use_backend",
]
