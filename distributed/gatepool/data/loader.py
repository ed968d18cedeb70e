"""Batches for training and evaluation, read ahead on threads."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from itertools import count, islice
from pathlib import Path

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from gatepool.batch import Batch
from gatepool.config import InputConfig
from gatepool.data.classes import translation
from gatepool.data.dataset import Dataset, Split
from gatepool.data.index import Integers
from gatepool.data.manifest import describe
from gatepool.data.order import SampleOrder, draws
from gatepool.data.readers import READERS
from gatepool.data.readers.base import ShardFiles
from gatepool.errors import GatepoolError, some
from gatepool.parallel import own_cores
from gatepool.schema import NO_LABEL, Schema

BATCH_BYTES = 512 * 2**20
"""An evaluation batch shrinks to this, down to one sample, since whole videos may be long."""
AHEAD_BYTES = 2 * 2**30
"""Batches read ahead take at most this, or are two."""
_MOST_THREADS = 8

# The rows of a batch, and for training the seed and position that its augmentation is drawn from.
Plan = tuple[Integers, tuple[int, int] | None]


def reader_threads() -> int:
    return min(_MOST_THREADS, own_cores())


class Loader:
    """Reads a split as `schema`'s model takes it: its modalities, and labels as its class ids."""

    def __init__(self, split: Split, schema: Schema, config: InputConfig, device: torch.device) -> None:
        self.split, self.schema, self._device = split, schema, device
        stored = split.manifest.modalities
        if not stored.keys() & schema.modalities.keys():
            raise GatepoolError(f"the model takes {some(schema.modalities)}, but the data has {some(stored)}")
        self._readers = {}
        for name, expected in schema.modalities.items():
            found = stored.get(name, expected)
            if (found.kind, found.width) != (expected.kind, expected.width):
                raise GatepoolError(f"the model's {name!r} is {describe(expected)}, the data's {describe(found)}")
            self._readers[name] = READERS[found.kind](split, name, found, config, device)
        # NO_LABEL, which is -1, indexes its own entry at the end.
        self._class_ids = np.append(translation(split.manifest.classes, schema.classes), NO_LABEL).astype(np.int64)

    @classmethod
    def for_training(
        cls, data: str | Path, modalities: list[str] | None, config: InputConfig, device: torch.device
    ) -> "Loader":
        """The labelled part of `train`, with the schema that a model trained on it would have."""
        dataset = Dataset(data)
        split = dataset.split("train").require_labels()
        return cls(split, dataset.schema(split, modalities), config, device)

    def decoders(self) -> list[str]:
        return list(dict.fromkeys(name for reader in self._readers.values() for name in reader.decoders()))

    def plans(self, seed: int, position: int, size: int, stride: int) -> Iterator[Plan]:
        """Endless training batches of `size` samples, from `position`, `position + stride` and so on."""
        order = SampleOrder(len(self.split), seed)
        return ((self.split.rows[order.take(start, size)], (seed, start)) for start in count(position, stride))

    def shuffled(self, seed: int, position: int, size: int, stride: int) -> Generator[Batch, None, None]:
        return self._ahead(self.plans(seed, position, size, stride))

    def whole(self, batches: Iterable[Integers]) -> Generator[Batch, None, None]:
        """These rows, each in full and without augmentation."""
        return self._ahead((rows, None) for rows in batches)

    def partition(self, size: int) -> list[Integers]:
        """The split in order, as batches of at most `size` samples and about BATCH_BYTES."""
        batches, start = [], 0
        while len(rows := self.split.rows[start : start + size]):
            padded = sum(
                np.maximum.accumulate(reader.where.lengths[rows], dtype=np.int64) * reader.frame_bytes
                for reader in self._readers.values()
            )
            fitting = max(1, int((padded * np.arange(1, len(rows) + 1) <= BATCH_BYTES).sum()))
            batches.append(rows[:fitting])
            start += fitting
        return batches

    def read(self, plan: Plan, files: ShardFiles | None = None) -> Batch:
        rows, drawn_at = plan
        inputs = {}
        with _beside_training(self._device), files or ShardFiles(self.split, rows) as files:
            for name, reader in self._readers.items():
                random = None
                if drawn_at and reader.draws:
                    # Modalities of one kind share their draws, which keeps aligned features aligned.
                    stream = list(READERS).index(reader.modality.kind)
                    random = draws(drawn_at[0], stream, drawn_at[1], len(rows), reader.draws)
                inputs[name] = reader.read(files, rows, random)
            labels = torch.from_numpy(self._class_ids[self.split.index.labels(rows)])
            return Batch(inputs, labels.to(self._device))

    def _ahead(self, plans: Iterator[Plan]) -> Generator[Batch, None, None]:
        threads = reader_threads()
        pool = ThreadPoolExecutor(threads, "gatepool-reader")
        pending: deque[Future[Batch]] = deque(pool.submit(self.read, plan) for plan in islice(plans, 2))
        try:
            while pending:
                batch = pending.popleft().result()
                tensors = [leaf for leaf in tree_leaves(batch) if leaf is not None]
                depth = max(2, min(threads + 1, AHEAD_BYTES // sum(tensor.nbytes for tensor in tensors)))
                pending.extend(pool.submit(self.read, plan) for plan in islice(plans, max(0, depth - len(pending))))
                if self._device.type == "cuda":
                    for tensor in tensors:
                        tensor.record_stream(torch.cuda.current_stream(self._device))
                yield batch
        finally:
            pool.shutdown(cancel_futures=True)


@contextmanager
def _beside_training(device: torch.device) -> Iterator[None]:
    """On a GPU, copy and decode on another stream, and finish before the batch is handed over."""
    if device.type != "cuda":
        yield
        return
    with torch.cuda.device(device), torch.cuda.stream(_side_stream(device)):
        yield
    _side_stream(device).synchronize()


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all threads, because torch keeps freed memory apart by stream."""
    return torch.cuda.Stream(device)
