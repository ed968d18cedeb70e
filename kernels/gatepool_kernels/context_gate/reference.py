from torch import Tensor

from gatepool_kernels.batch_norm.reference import normalise
from gatepool_kernels.batch_norm.state import Norm


def context_gate(values: Tensor, logits: Tensor, norm: Norm) -> Tensor:
    return (values * normalise(logits, norm).sigmoid()).to(values.dtype)
