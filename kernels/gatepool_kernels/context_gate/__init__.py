from gatepool_kernels.context_gate.op import context_gate

__all__ = ["context_gate"]
