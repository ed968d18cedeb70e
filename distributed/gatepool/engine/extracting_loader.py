"""A loader that runs frozen encoders on what it reads, for `extract` and for models trained on its features."""

from collections.abc import Generator, Iterable
from contextlib import closing

import torch

from gatepool.config import InputConfig
from gatepool.config.tree import TextInput
from gatepool.data.dataset import Split
from gatepool.data.index import Integers
from gatepool.data.loader import Loader, Read
from gatepool.data.readers.text import TextReader
from gatepool.models.pretrained.extractor import FrozenEncoder
from gatepool.schema import Schema

_MOST_TOKENS = 512


class ExtractingLoader(Loader):
    def __init__(
        self,
        split: Split,
        schema: Schema,
        config: InputConfig,
        device: torch.device,
        encoders: dict[str, FrozenEncoder],
    ) -> None:
        raw = {name: encoder.extractor.source for name, encoder in encoders.items()}
        self._encoders = encoders
        super().__init__(split, schema.model_copy(update={"modalities": schema.modalities | raw}), config, device)
        for name, source in raw.items():
            if source.kind == "text":  # Its features were not cut at the run's `input.text.tokens`.
                self._readers[name] = TextReader(
                    split, name, source, InputConfig(text=TextInput(tokens=_MOST_TOKENS)), device
                )

    def whole(self, batches: Iterable[Integers]) -> Generator[Read, None, None]:
        with closing(super().whole(batches)) as reads:
            for read in reads:
                if read.batch is not None:
                    inputs = read.batch.inputs
                    inputs |= {name: encoder(inputs[name]) for name, encoder in self._encoders.items()}
                yield read
