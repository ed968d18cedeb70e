import torch
from torch import Tensor


def product_in_float32(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b` for a very long sum, which cuBLAS splits and would merge in half precision."""
    if a.is_cuda and a.dtype != torch.float32 and a.numel() > 0:
        return torch.mm(a, b, out_dtype=torch.float32)
    return a.float() @ b.float()
