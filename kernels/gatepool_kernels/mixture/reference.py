from torch import Tensor

from gatepool_kernels.batch_norm.reference import widen


def mixture(gates: Tensor, experts: Tensor) -> Tensor:
    return (widen(gates).softmax(1)[:, :-1] * widen(experts).sigmoid()).sum(1)
