from gatepool_kernels.adam.op import adam_update, square_norm
from gatepool_kernels.adam.state import AdamState, AdamStep, Factors

__all__ = ["AdamState", "AdamStep", "Factors", "adam_update", "square_norm"]
