from gatepool_kernels.cross_attention.op import cross_attention

__all__ = ["cross_attention"]
