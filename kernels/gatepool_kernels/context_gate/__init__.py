from gatepool_kernels.context_gate.reference import context_gate

__all__ = ["context_gate"]
