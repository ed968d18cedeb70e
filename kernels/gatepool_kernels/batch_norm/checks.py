import torch
from torch import Tensor

from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.checks import check_axes, check_floats, check_lengths, check_positive


def check_batch_norm(x: Tensor, norm: Norm, lengths: Tensor | None) -> None:
    if lengths is not None:
        check_axes("x with lengths", x, "batch", "rows", "channels")
        check_lengths(lengths, x.shape[0], x.device)
    elif x.ndim not in (2, 3):
        raise ValueError(f"x must be [batch, channels] or [batch, rows, channels], not {list(x.shape)}")
    check_positive(channels=x.shape[-1])
    check_floats("x", x, x.shape, x.device)
    check_norm("norm", norm, x.shape[-1], x.device)


def check_norm(name: str, norm: Norm, channels: int, device: torch.device) -> None:
    for field in ("weight", "bias", "running_mean", "running_var"):
        check_floats(f"{name}.{field}", getattr(norm, field), (channels,), device)
