from gatepool_kernels.batch_norm.op import batch_norm
from gatepool_kernels.batch_norm.state import Norm

__all__ = ["Norm", "batch_norm"]
