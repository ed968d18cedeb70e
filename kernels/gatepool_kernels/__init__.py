"""Triton kernels for learnable pooling and gating, each with a plain-torch reference."""

from gatepool_kernels.backend import Backend, backend_for, use_backend
from gatepool_kernels.batch_norm import Norm, batch_norm
from gatepool_kernels.context_gate import context_gate
from gatepool_kernels.mixture import mixture
from gatepool_kernels.netvlad import netvlad

__all__ = [
    "Backend",
    "Norm",
    "backend_for",
    "batch_norm",
    "context_gate",
    "mixture",
    "netvlad",
    "use_backend",
]
