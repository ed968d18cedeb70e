from gatepool_kernels.netvlad.op import netvlad
from gatepool_kernels.netvlad.soft_assign import soft_assign
from gatepool_kernels.netvlad.state import Clusters

__all__ = ["Clusters", "netvlad", "soft_assign"]
