from gatepool_kernels.netvlad.op import netvlad

__all__ = ["netvlad"]
