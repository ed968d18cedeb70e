"""A loader that runs frozen encoders on what it reads, for `extract` and for models trained on its features."""

from collections.abc import Generator, Iterable
from contextlib import closing

import torch

from gatepool.config import InputConfig
from gatepool.data.dataset import Split
from gatepool.data.index import Integers
from gatepool.data.loader import Loader, Read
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
        if any(source.kind == "text" for source in raw.values()):  # Only the encoder's own limit cuts these.
            config = config.model_copy(update={"text": config.text.model_copy(update={"tokens": _MOST_TOKENS})})
        super().__init__(split, schema.model_copy(update={"modalities": schema.modalities | raw}), config, device)
        self._encoders = encoders

    def whole(self, batches: Iterable[Integers]) -> Generator[Read, None, None]:
        with closing(super().whole(batches)) as reads:
            for read in reads:
                if read.batch is not None:
                    inputs = read.batch.inputs
                    inputs |= {name: encoder(inputs[name]) for name, encoder in self._encoders.items()}
                yield read
