"""Show, Attend and Tell (Xu et al., 2015), with soft attention."""

import torch
from torch import Tensor, nn

from gatepool.batch import Frames, mean
from gatepool.config import Config
from gatepool.models.captioning.base import Captioner, Memory, State, Steps, Words, lstm_step
from gatepool.models.frames import attended
from gatepool.models.inputs import Elements
from gatepool.schema import Schema


class ShowAttendTell(Captioner):
    widens = False

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        width, word_width = config.model.width, config.model.word_width
        self.regions, self.words = Elements(schema, config), Words(schema, config, word_width)
        self.first_state = nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 2 * width), nn.Tanh())
        self.keys, self.query = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.scorer, self.gate = nn.Linear(width, 1, bias=False), nn.Linear(width, 1)
        self.cell, self.dropout = nn.LSTMCell(word_width + width, width), nn.Dropout(config.model.dropout)
        self.deep_output = nn.Linear(2 * width, word_width)

    def remember(self, inputs: dict[str, Frames]) -> Memory:
        regions = self.regions(inputs)
        return (
            regions.dense(),
            self.keys(regions.dense())[:, None],
            attended(regions)[:, 0],
            self.first_state(mean(regions)),
        )

    def start(self, memory: Memory, sentences: int) -> State:
        return tuple(memory[-1][:, None].expand(-1, sentences, -1).chunk(2, -1))

    def step(self, embedded: Tensor, state: State, memory: Memory) -> Steps:
        (regions, keys, real, _), (hidden, stored) = memory, state
        scores = self.scorer((keys + self.query(hidden)[:, :, None]).tanh())[..., 0]
        weights = scores.float().masked_fill(~real, -torch.inf).softmax(-1)
        context = self.gate(hidden).sigmoid() * (weights @ regions)
        hidden, stored = lstm_step(self.cell, torch.cat([embedded, context], -1), hidden, stored)
        output = (embedded + self.deep_output(torch.cat([self.dropout(hidden), context], -1))).tanh()
        return Steps(output[:, :, None], (hidden, stored), weights[:, :, None])
