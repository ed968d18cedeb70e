from gatepool_kernels.netvlad.reference import netvlad

__all__ = ["netvlad"]
