"""How far two sets of rows lie apart. Neither is a mean over parts, so ranks gather their rows first."""

import torch
from torch import Tensor

_LABEL_BANDWIDTH = 1.68


def coral(real: Tensor, generated: Tensor, usable: Tensor) -> Tensor:
    """The squared distance between the usable rows' covariances, over 4 width². It is formed from Gram matrices."""
    rows, width = usable.sum().clamp(min=2), real.shape[1]
    x, y = ((each - usable @ each / rows) * usable[:, None] for each in (real, generated))
    squares = (x @ x.T).square().sum() + (y @ y.T).square().sum() - 2 * (x @ y.T).square().sum()
    distance: Tensor = squares / ((rows - 1) ** 2 * 4 * width**2)
    return distance


def joint_mmd(features: Tensor, probabilities: Tensor, sources: int) -> Tensor:
    """JAN's (Long et al., 2017), between the first `sources` rows and the rest. It can be negative."""
    apart, count = _squared_distances(features), len(features)
    bandwidth = (apart.detach().sum() / (count * (count - 1))).clamp(min=1e-12)
    kernel = torch.stack([(-apart / (2.0**power * bandwidth)).exp() for power in range(-2, 3)]).sum(0)
    kernel = kernel * (-_squared_distances(probabilities) / _LABEL_BANDWIDTH).exp()

    def within(block: Tensor) -> Tensor:
        return (block.sum() - block.diagonal().sum()) / (len(block) * (len(block) - 1))

    return (
        within(kernel[:sources, :sources]) + within(kernel[sources:, sources:]) - 2 * kernel[:sources, sources:].mean()
    )


def _squared_distances(rows: Tensor) -> Tensor:
    rows = rows - rows.mean(0)
    squares = rows.square().sum(1)
    return (squares[:, None] + squares - 2 * rows @ rows.T).clamp(min=0)
