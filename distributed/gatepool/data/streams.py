"""A stage's batches: its labelled samples, and beside them those of any other named stream."""

from collections.abc import Generator
from contextlib import ExitStack, closing
from itertools import islice

import numpy as np

from gatepool.batch import Batch
from gatepool.config import TrainConfig
from gatepool.data.loader import Loader
from gatepool.parallel import rank, world_size

MAIN = "data"


class Streams:
    def __init__(self, loaders: dict[str, Loader], settings: TrainConfig) -> None:
        """A stream with no loader has no samples, and is left out."""
        self._loaders = loaders
        self.sizes = {name: size for name, size in settings.stream_batches(world_size()).items() if name in loaders}
        """This rank's samples in a forward pass."""
        self._passes = settings.accumulate * world_size()

    def advance(self, positions: dict[str, int]) -> None:
        """By one step."""
        for name, size in self.sizes.items():
            positions[name] = positions.get(name, 0) + size * self._passes

    def first(self, count: int) -> list[Batch]:
        """Once this returns, no reader thread is at work."""
        with closing(self.batches(0, {}, [])) as batches:
            return list(islice(batches, count))

    def batches(self, seed: int, positions: dict[str, int], faults: list[str]) -> Generator[Batch, None, None]:
        with ExitStack() as stack:
            streams = {}
            for name, size in self.sizes.items():
                own_seed = seed if name == MAIN else int(np.random.default_rng([seed, *name.encode()]).integers(2**63))
                first = positions.get(name, 0) + rank() * size
                shuffled = self._loaders[name].shuffled(own_seed, first, size, size * world_size(), faults)
                streams[name] = stack.enter_context(closing(shuffled))
            while True:
                taken = {name: next(stream) for name, stream in streams.items()}
                yield taken.pop(MAIN)._replace(streams=taken)
