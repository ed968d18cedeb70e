import torch
from torch import Tensor, nn

from gatepool.config import ModelConfig
from gatepool.parallel import sum_over_ranks
from gatepool_kernels import Norm, batch_norm


class BatchNorm(nn.Module):
    """Normalises the last axis and leaves padding out. Called on its own, or handed to a kernel as `state`."""

    running_mean: Tensor
    running_var: Tensor

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__()
        self.weight, self.bias = nn.Parameter(torch.ones(width)), nn.Parameter(torch.zeros(width))
        self.register_buffer("running_mean", torch.zeros(width))
        self.register_buffer("running_var", torch.ones(width))
        self.momentum, self.eps = config.norm_momentum, config.norm_eps
        self.synchronised = False

    def state(self) -> Norm:
        return Norm(
            self.weight,
            self.bias,
            self.running_mean,
            self.running_var,
            self.training,
            self.momentum,
            self.eps,
            sum_over_ranks if self.synchronised else None,
        )

    def forward(self, x: Tensor, lengths: Tensor | None = None, *, relu: bool = False) -> Tensor:
        return batch_norm(x, self.state(), lengths, relu=relu)

    def where(self, x: Tensor, present: Tensor) -> Tensor:
        """[batch, width], of which the other rows count for nothing and give zeros."""
        normalised: Tensor = self(x[:, None], present.long())
        return normalised[:, 0]
