import torch
from torch import Tensor, nn

from gatepool.config import ModelConfig


class Transformer(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width = config.width
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                width, config.attention_heads, 2 * width, config.dropout, batch_first=True, norm_first=True
            )
            for _ in range(config.layers)
        )
        self.norm = nn.LayerNorm(width)

    def forward(self, elements: Tensor, present: Tensor) -> Tensor:
        # Attention over nothing is NaN, so an empty set attends to its padding, and the result is masked.
        hidden = ~present & present.any(1, keepdim=True)
        for layer in self.layers:
            elements = layer(elements, src_key_padding_mask=hidden)
        mixed: Tensor = self.norm(elements) * present[..., None]
        return mixed


def with_positions(elements: Tensor, steps: Tensor) -> Tensor:
    """Sinusoids, with each sample's elements `steps` apart."""
    _, length, width = elements.shape
    rates = 10_000 ** -(torch.arange(0, width, 2, device=elements.device) / width)
    angles = torch.arange(length, device=elements.device)[:, None] * rates * steps[:, None, None]
    return elements + torch.stack([angles.sin(), angles.cos()], -1).flatten(2)[..., :width]
