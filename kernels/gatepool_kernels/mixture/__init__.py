from gatepool_kernels.mixture.reference import mixture

__all__ = ["mixture"]
