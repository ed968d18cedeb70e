"""Pooled frames into two LSTM layers (Venugopalan et al., 2015)."""

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import Config
from gatepool.models.captioning.base import Captioner, Memory, State, Steps, Words
from gatepool.models.inputs import Inputs
from gatepool.models.norm import BatchNorm
from gatepool.models.pooling import POOLINGS
from gatepool.schema import Schema


def pooled(schema: Schema, config: Config, width: int) -> nn.Module:
    """Every modality through `model.pooling`, and then to `width` values."""
    inputs, model = Inputs(schema, config), config.model
    pooling = POOLINGS[model.pooling](inputs.widths, model)
    projection = nn.Linear(pooling.width, width)
    nn.init.normal_(projection.weight, std=pooling.projection_std(model))
    return nn.Sequential(inputs, pooling, nn.Dropout(model.pooled_dropout), projection)


class PooledLSTM(Captioner):
    """The video enters at every step: beside the word, or with `model.factored` beside the first layer's output."""

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        self._width, self._sees_video = config.model.width, int(config.model.factored)
        self.video, self.words = pooled(schema, config, self._width), Words(schema, config, self._width)
        self.norm = BatchNorm(
            self._width, config.model
        )  # Poolings differ in scale, and a large input saturates an LSTM.
        self.layers = nn.ModuleList(
            nn.LSTM(before + self._width * (number == self._sees_video), self._width, batch_first=True)
            for number, before in enumerate([config.model.word_width, self._width])
        )

    def remember(self, inputs: dict[str, Frames]) -> Memory:
        return (self.norm(self.video(inputs)),)

    def start(self, memory: Memory, sentences: int) -> State:
        return (memory[0].new_zeros(len(memory[0]), sentences, self._width),) * 4

    def advance(self, tokens: Tensor, state: State, memory: Memory) -> Steps:
        x, after = self.words.embedding(tokens), list[Tensor]()
        for number, layer in enumerate(self.layers):
            if number == self._sees_video:
                x = torch.cat([x.to(memory[0].dtype), memory[0][:, None, None].expand(*tokens.shape, -1)], -1)
            before = tuple(each.flatten(0, 1)[None].contiguous() for each in state[2 * number : 2 * number + 2])
            x, last = layer(x.flatten(0, 1).to(before[0].dtype), before)
            x = x.view(*tokens.shape, -1)
            after += [each.view(*tokens.shape[:2], -1) for each in last]
        return Steps(x, tuple(after))
