"""Context gating and the mixture of experts."""

import torch
from torch import Tensor, nn

from gatepool.config import ModelConfig
from gatepool.models.norm import BatchNorm
from gatepool_kernels import context_gate, mixture


class ContextGate(nn.Module):
    """x * sigmoid(BatchNorm(x W)): each value is let through as far as the others allow."""

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__()
        self.linear, self.norm = nn.Linear(width, width, bias=False), BatchNorm(width, config)
        nn.init.normal_(self.linear.weight, std=width**-0.5)

    def forward(self, x: Tensor) -> Tensor:
        return context_gate(x, self.linear(x), self.norm.state())


class SqueezedGate(nn.Module):
    """NeXtVLAD's gate, whose logits pass a bottleneck."""

    def __init__(self, width: int, config: ModelConfig) -> None:
        super().__init__()
        narrow = max(1, width // (config.gate_reduction or 1))
        self.squeeze, self.norm = nn.Linear(width, narrow, bias=False), BatchNorm(narrow, config)
        self.excite = nn.Linear(narrow, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gated: Tensor = x * self.excite(self.norm(self.squeeze(x), relu=True)).sigmoid()
        return gated


class Logistic(nn.Module):
    """One expert for each class, and nothing to weigh it against."""

    def __init__(self, width: int, classes: int, config: ModelConfig) -> None:
        super().__init__()
        self.experts = nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        probabilities: Tensor = self.experts(x).float().sigmoid()
        return probabilities


class MLPExperts(nn.Module):
    """A two-layer perceptron for each expert, with its logits side by side."""

    def __init__(self, width: int, classes: int, experts: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(width, experts * hidden), nn.ReLU(), nn.Dropout(dropout))
        self.weight = nn.Parameter(torch.randn(experts, hidden, classes) / hidden**0.5)
        self.bias = nn.Parameter(torch.zeros(experts * classes))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.hidden(x).unflatten(1, self.weight.shape[:2])
        return torch.einsum("beh,ehc->bec", hidden, self.weight).flatten(1) + self.bias


class MixtureOfExperts(nn.Module):
    """Each class weighs its own logistic experts, and one silent expert that always says 0."""

    def __init__(self, width: int, classes: int, config: ModelConfig) -> None:
        super().__init__()
        self._classes = classes
        self.gates = nn.Linear(width, (config.experts + 1) * classes, bias=False)
        nn.init.xavier_uniform_(self.gates.weight)
        self.experts: nn.Linear | MLPExperts
        if config.expert_hidden:
            self.experts = MLPExperts(width, classes, config.experts, config.expert_hidden, config.dropout)
        else:
            self.experts = nn.Linear(width, config.experts * classes)
            nn.init.xavier_uniform_(self.experts.weight)
            nn.init.zeros_(self.experts.bias)

    def forward(self, x: Tensor) -> Tensor:
        shape = (x.shape[0], -1, self._classes)
        return mixture(self.gates(x).reshape(shape), self.experts(x).reshape(shape))
