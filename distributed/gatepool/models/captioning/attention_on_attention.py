"""AoANet (Huang et al., 2019): what attention finds is gated by how well it answers the query."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Frames, mean
from gatepool.config import Config, ModelConfig
from gatepool.models.captioning.base import Captioner, Memory, State, Steps, Words, lstm_step
from gatepool.models.frames import attended
from gatepool.models.inputs import Elements
from gatepool.schema import Schema

_ATTENTION_DROPOUT, _GATE_DROPOUT, _RESIDUAL_DROPOUT = 0.2, 0.6, 0.2
"""As shares of `model.dropout`, whose published 0.5 makes them 0.1, 0.3 and 0.1."""


def _by_head(x: Tensor, heads: int) -> Tensor:
    return x.view(*x.shape[:2], heads, -1).transpose(1, 2)


class _Refiner(nn.Module):
    def __init__(self, config: ModelConfig) -> None:
        super().__init__()
        width, self._config = config.width, config
        self.norm, self.projection = nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.gate = nn.Sequential(
            nn.Dropout(_GATE_DROPOUT * config.dropout),
            nn.Linear(2 * width, 2 * width),
            nn.GLU(),
            nn.Dropout(_RESIDUAL_DROPOUT * config.dropout),
        )

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        normed, rate = self.norm(x), _ATTENTION_DROPOUT * self._config.dropout * self.training
        queries, keys, values = (_by_head(each, self._config.heads) for each in self.projection(normed).chunk(3, -1))
        found = F.scaled_dot_product_attention(queries, keys, values, real, rate).transpose(1, 2).flatten(2)
        refined: Tensor = x + self.gate(torch.cat([found, normed], -1))
        return refined


class AoANet(Captioner):
    widens = False

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        model, width, self._heads = config.model, config.model.width, config.model.attention_heads
        self.regions, self.words = Elements(schema, config), Words(schema, config, width)
        self.dropout, self.attention_dropout = nn.Dropout(model.dropout), nn.Dropout(_ATTENTION_DROPOUT * model.dropout)
        self.refiners, self.norm = nn.ModuleList(_Refiner(model) for _ in range(model.layers)), nn.LayerNorm(width)
        self.values_and_keys = nn.Linear(width, 2 * width)
        self.cell = nn.LSTMCell(model.word_width + width, width)
        self.query = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width))
        self.gate = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.GLU())

    def remember(self, inputs: dict[str, Frames]) -> Memory:
        regions = self.regions(inputs)
        x, real = self.dropout(regions.dense().relu()), attended(regions)
        for refiner in self.refiners:
            x = refiner(x, real)
        x = self.norm(x)
        values, keys = (_by_head(each, self._heads).contiguous() for each in self.values_and_keys(x).chunk(2, -1))
        return mean(Frames(x, regions.lengths))[:, None], values, keys * keys.shape[-1] ** -0.5, real

    def start(self, memory: Memory, sentences: int) -> State:
        return (torch.zeros_like(memory[0]).expand(-1, sentences, -1),) * 3

    def step(self, embedded: Tensor, state: State, memory: Memory) -> Steps:
        (average, values, keys, real), (hidden, stored, context) = memory, state
        hidden, stored = lstm_step(
            self.cell, torch.cat([embedded.relu(), average + self.dropout(context)], -1), hidden, stored
        )
        weights = (
            (_by_head(self.query(hidden), self._heads) @ keys.mT).float().masked_fill(~real, -torch.inf).softmax(-1)
        )
        found = (self.attention_dropout(weights) @ values).transpose(1, 2).flatten(2)
        context = self.gate(torch.cat([found, hidden], -1))
        return Steps(context[:, :, None], (hidden, stored, context), weights.mean(1)[:, :, None])
