"""Trainable encoders of token ids. Each is built as `Encoder(modality, config)`, like those of pictures and sound."""

import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from gatepool.batch import Frames
from gatepool.config import Config
from gatepool.schema import SPECIAL_WORDS, Modality


class WordVectors(nn.Module):
    """A learned vector for each word."""

    def __init__(self, modality: Modality, config: Config) -> None:
        super().__init__()
        self.width = config.model.word_width
        self.embedding = nn.Embedding(modality.width or 0, self.width)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)

    def forward(self, text: Frames) -> Frames:
        return text._replace(values=self.embedding(text.values))


class WordGRU(nn.Module):
    """Each word's state in a GRU over the word vectors, averaged over the two directions if there are two."""

    capturable = False  # Packing reads the lengths on the host.

    def __init__(self, modality: Modality, config: Config, *, both_ways: bool = True) -> None:
        super().__init__()
        self.width, self.words = config.model.width, WordVectors(modality, config)
        self.dropout = nn.Dropout(config.model.word_dropout)
        self.layers = nn.GRU(self.words.width, self.width, batch_first=True, bidirectional=both_ways)

    def forward(self, text: Frames) -> Frames:
        vectors, lengths = self.dropout(self.words(text).values), text.lengths.clamp(min=1).cpu()
        packed, _ = self.layers(pack_padded_sequence(vectors, lengths, batch_first=True, enforce_sorted=False))
        states, _ = pad_packed_sequence(packed, batch_first=True, total_length=text.extent)
        return text._replace(values=states.unflatten(-1, (-1, self.width)).mean(-2))


class BagOfWords(nn.Module):
    """One vector a text, which counts each word of the vocabulary."""

    def __init__(self, modality: Modality, config: Config) -> None:
        super().__init__()
        self._tokens = modality.width or 0
        self.width = max(1, self._tokens - len(SPECIAL_WORDS))

    def forward(self, text: Frames) -> Frames:
        counts = torch.zeros(len(text.values), self._tokens, device=text.values.device)
        counts.scatter_add_(1, text.values, text.mask.float())
        return Frames(counts[:, None, -self.width :], text.lengths.clamp(max=1))
