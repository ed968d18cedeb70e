from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gatepool.batch import Frames
from gatepool.data.index import Integers
from gatepool.data.readers.base import Draws, Reader, spread
from gatepool.data.readers.files import BatchFiles, Extent
from gatepool.data.words import Tokeniser


class TextReader(Reader):
    """[batch, tokens] ids of each sample's texts, one after another."""

    frame_bytes = 0

    @property
    def draws(self) -> int:
        return 0

    @cached_property
    def _tokeniser(self) -> Tokeniser:
        return Tokeniser(self.modality, self.config.text.tokens)

    def read(self, files: BatchFiles, rows: Integers, draws: Draws | None) -> Frames:
        texts = self._chosen(self.split.index.texts(self.name, rows), draws)
        return Frames(*map(self.to_device, self._tokeniser.encode(texts, to_limit=draws is not None)))

    def extents(self, rows: Integers, draws: Draws | None) -> Iterator[Extent]:
        """The index holds the text."""
        return iter(())

    def _chosen(self, texts: list[list[str]], draws: Draws | None) -> list[str]:
        return list(map(" ".join, texts))


class CaptionReader(TextReader):
    """[batch * drawn, tokens]: some of each sample's captions, apart. Outside training they are the first."""

    @property
    def draws(self) -> int:
        return min(self.longest, self.config.text.captions)

    def _chosen(self, texts: list[list[str]], draws: Draws | None) -> list[str]:
        if draws is not None:
            picks = spread(np.array(list(map(len, texts))), draws).tolist()
            texts = [
                [own[n] for n in mine] if len(own) > self.draws else own for own, mine in zip(texts, picks, strict=True)
            ]
        return [text for own in texts for text in (own + [""] * self.draws)[: self.draws]]
