from typing import NamedTuple

import torch
from torch import Tensor, nn

from gatepool.batch import Frames
from gatepool.config import Config
from gatepool.errors import GatepoolError
from gatepool.schema import Schema

Memory = tuple[Tensor, ...]
"""What a decoder knows of the samples, each [batch, ...]. A sample's sentences share it, so it is never copied."""
State = tuple[Tensor, ...]
"""Each [batch, sentences, ...]."""


class Steps(NamedTuple):
    hidden: Tensor
    """[batch, sentences, steps, width], from which `words` predicts the next."""
    state: State
    attention: Tensor | None = None
    """[batch, sentences, steps, regions]"""


class Words(nn.Module):
    """The way in and out of the vocabulary."""

    widens = False

    def __init__(self, schema: Schema, config: Config, before: int) -> None:
        super().__init__()
        if not schema.captions or schema.captions.pretrained:
            raise GatepoolError("a captioner writes the words of its training captions, and takes no encoder for them")
        self.count, model = schema.captions.width or 0, config.model
        self.embedding = nn.Sequential(nn.Embedding(self.count, model.word_width), nn.Dropout(model.word_dropout))
        self.logits = nn.Sequential(nn.Dropout(model.dropout), nn.Linear(before, self.count))


class Captioner(nn.Module):
    task = "captioning"
    capturable = False
    words: Words

    def remember(self, inputs: dict[str, Frames]) -> Memory:
        raise NotImplementedError

    def start(self, memory: Memory, sentences: int) -> State:
        raise NotImplementedError

    def advance(self, tokens: Tensor, state: State, memory: Memory) -> Steps:
        """Read [batch, sentences, steps] tokens."""
        steps = []
        for embedded in self.words.embedding(tokens).unbind(2):
            steps.append(self.step(embedded, state, memory))
            state = steps[-1].state
        return stacked(steps)

    def step(self, embedded: Tensor, state: State, memory: Memory) -> Steps:
        """One word, for a decoder that cannot read many at once."""
        raise NotImplementedError


def stacked(steps: list[Steps]) -> Steps:
    attention = [each.attention for each in steps if each.attention is not None]
    return Steps(
        torch.cat([each.hidden for each in steps], 2), steps[-1].state, torch.cat(attention, 2) if attention else None
    )


def lstm_step(cell: nn.LSTMCell, x: Tensor, hidden: Tensor, stored: Tensor) -> tuple[Tensor, Tensor]:
    """For [batch, sentences, width]."""
    state = cell(x.flatten(0, 1), (hidden.flatten(0, 1), stored.flatten(0, 1)))
    return state[0].view(hidden.shape), state[1].view(hidden.shape)
