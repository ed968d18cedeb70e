from gatepool_kernels.mixture.op import mixture

__all__ = ["mixture"]
