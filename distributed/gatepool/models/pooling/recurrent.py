"""The last states of a stack of recurrent layers."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence

from gatepool.batch import Frames
from gatepool.config import ModelConfig
from gatepool.models.pooling.base import Pooling

_JOINED = "all"


class LastStates(nn.Module):
    capturable = False  # Packing reads the lengths on the host.

    def __init__(self, kind: type[nn.GRU | nn.LSTM], width: int, config: ModelConfig) -> None:
        super().__init__()
        self.layers = kind(width, config.width, config.layers, batch_first=True)
        self.width = config.width * config.layers * (2 if kind is nn.LSTM else 1)
        for name, bias in self.layers.named_parameters():
            if kind is nn.LSTM and name.startswith("bias"):  # Torch adds two, which make a forget bias of 1.
                nn.init.constant_(bias.detach()[config.width : 2 * config.width], 0.5)

    def forward(self, frames: Frames) -> Tensor:
        states = self.run(frames.dense(), frames.lengths.clamp(min=1))
        return states.transpose(0, 1).flatten(1) * (frames.lengths > 0)[:, None]

    def run(self, values: Tensor, lengths: Tensor) -> Tensor:
        """[states, batch, width]"""
        _, last = self.layers(pack_padded_sequence(values, lengths.cpu(), batch_first=True, enforce_sorted=False))
        states: Tensor = torch.cat(last) if isinstance(last, tuple) else last
        return states


class GRU(Pooling):
    """A stack for each modality, or with `model.joined` one for their frames side by side."""

    kind: type[nn.GRU | nn.LSTM] = nn.GRU

    def __init__(self, widths: dict[str, int], config: ModelConfig) -> None:
        super().__init__({_JOINED: sum(widths.values())} if config.joined else widths, config)
        self._joined = config.joined

    def part(self, width: int, place: int, config: ModelConfig) -> LastStates:
        return LastStates(self.kind, width, config)

    def forward(self, inputs: dict[str, Frames]) -> Tensor:
        if self._joined:
            dense = [frames.dense() for frames in inputs.values()]
            longest = max(each.shape[1] for each in dense)
            values = torch.cat([F.pad(each, (0, 0, 0, longest - each.shape[1])) for each in dense], -1)
            inputs = {_JOINED: Frames(values, torch.stack([frames.lengths for frames in inputs.values()]).amax(0))}
        return super().forward(inputs)


class LSTM(GRU):
    kind = nn.LSTM
