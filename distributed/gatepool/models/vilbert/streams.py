"""The layers in which the two streams meet."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import ModelConfig
from gatepool.models.frames import attended, rows_of
from gatepool.models.retrieval.pairs import Scorer

EPS = 1e-12


def linear(before: int, after: int) -> nn.Linear:
    """The published 0.02 at the published width. A narrow model that started there would pass on next to nothing."""
    layer = nn.Linear(before, after)
    nn.init.normal_(layer.weight, std=0.02 * (1024 / before) ** 0.5)
    nn.init.zeros_(layer.bias)
    return layer


class Side(nn.Module):
    """One stream's half of a block: its queries, keys and values, and all that follows the attention."""

    def __init__(self, width: int, inner: int, config: ModelConfig) -> None:
        super().__init__()
        self._heads, self.dropout = config.attention_heads, nn.Dropout(config.dropout)
        self.projection, self.output = linear(width, 3 * config.width), linear(config.width, width)
        self.feed = nn.Sequential(linear(width, inner), nn.GELU(), linear(inner, width))
        self.norm, self.last_norm = nn.LayerNorm(width, EPS), nn.LayerNorm(width, EPS)

    def heads(self, x: Tensor) -> Tensor:
        """[3, batch, heads, length, head width]"""
        projected: Tensor = self.projection(x).unflatten(-1, (3, self._heads, -1))
        return projected.permute(2, 0, 3, 1, 4)

    def forward(self, x: Tensor, own: Tensor, other: Tensor, other_mask: Tensor) -> Tensor:
        rate = self.dropout.p if self.training else 0
        read = F.scaled_dot_product_attention(own[0], other[1], other[2], other_mask, rate)
        x = self.norm(x + self.dropout(self.output(read.transpose(1, 2).flatten(2))))
        out: Tensor = self.last_norm(x + self.dropout(self.feed(x)))
        return out


class _Connection(nn.Module):
    def __init__(self, text_width: int, text_inner: int, config: ModelConfig) -> None:
        super().__init__()
        self.text = Side(text_width, text_inner, config)
        self.vision, self.vision_layer = (Side(config.width, config.width, config) for _ in range(2))

    def forward(self, words: Tensor, word_mask: Tensor, regions: Tensor, region_mask: Tensor) -> tuple[Tensor, Tensor]:
        """Co-attention, and then the regions' own layer."""
        of_words, of_regions = self.text.heads(words), self.vision.heads(regions)
        words = self.text(words, of_words, of_regions, region_mask)
        regions = self.vision(regions, of_regions, of_words, word_mask)
        of_regions = self.vision_layer.heads(regions)
        return words, self.vision_layer(regions, of_regions, of_regions, region_mask)


class Streams(Scorer):
    """BERT's last layers each follow a connection. They stay in its module, so that they load and are named as its."""

    captions_at_once = 16

    def __init__(self, text_layers: list[nn.Module], text_width: int, text_inner: int, config: ModelConfig) -> None:
        super().__init__()
        self._text_layers, self._widest = text_layers, max(text_inner, 3 * config.width)
        self.connections = nn.ModuleList(_Connection(text_width, text_inner, config) for _ in text_layers)
        self.pool_words, self.pool_regions = linear(text_width, config.width), linear(config.width, config.width)
        self.dropout, self.alignment = nn.Dropout(config.dropout), linear(config.width, 1)

    def join(self, items: Frames, captions: Frames) -> tuple[Tensor, Tensor, Tensor]:
        """For matched pairs: the words, the regions, and the pooled vector."""
        (words, word_mask), (regions, region_mask) = ((each.values, attended(each)) for each in (captions, items))
        for connection, text_layer in zip(self.connections, self._text_layers, strict=True):
            words, regions = connection(words, word_mask, regions, region_mask)
            words = text_layer(words, word_mask)
        return (
            words,
            regions,
            self.dropout(self.pool_words(words[:, 0]).relu() * self.pool_regions(regions[:, 0]).relu()),
        )

    def forward(self, items: Frames, captions: Frames, matched: bool = False) -> Tensor:
        count = len(items.values)
        if not matched:
            places = torch.arange(len(captions.values) * count, device=items.values.device)
            items, captions = rows_of(items, places % count), rows_of(captions, places // count)
        scores: Tensor = self.alignment(self.join(items, captions)[2]).float().view(-1, count)
        return scores

    def pair_size(self, items: Frames, captions: Frames) -> int:
        return max(items.extent, captions.extent) * self._widest // 4
