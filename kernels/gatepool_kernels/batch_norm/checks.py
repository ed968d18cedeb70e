import torch

from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.checks import check_floats


def check_norm(name: str, norm: Norm, channels: int, device: torch.device) -> None:
    for field in ("weight", "bias", "running_mean", "running_var"):
        check_floats(f"{name}.{field}", getattr(norm, field), (channels,), device)
