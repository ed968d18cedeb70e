"""Batches for training and evaluation, read ahead on threads."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import cache
from itertools import count, islice
from typing import NamedTuple

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

from gatepool.batch import Batch, Frames, mean
from gatepool.config import InputConfig
from gatepool.data.classes import translation
from gatepool.data.dataset import Dataset, Split
from gatepool.data.index import Integers
from gatepool.data.manifest import describe
from gatepool.data.order import SampleOrder, draws
from gatepool.data.readers import READERS
from gatepool.data.readers.base import Draws, Reader
from gatepool.data.readers.fetching import Fetcher
from gatepool.data.readers.files import BatchFiles, Extent, FetchedFiles, LocalFiles
from gatepool.data.readers.text import CaptionReader
from gatepool.errors import GatepoolError, some
from gatepool.parallel import local_world_size, own_cores
from gatepool.schema import CAPTION, NO_LABEL, TARGETS, Modality, Schema

BATCH_BYTES = 512 * 2**20
"""An evaluation batch shrinks to this, down to one sample, since whole videos may be long."""
AHEAD_BYTES = 2 * 2**30
"""Batches read ahead take at most this, or are two."""
_MOST_THREADS = 8
_STAND_IN_TRIES = 32

# The rows of a batch, and for training the seed and position that its augmentation is drawn from.
Plan = tuple[Integers, tuple[int, int] | None]


class Read(NamedTuple):
    batch: Batch | None
    """None if every sample was left out."""
    rows: Integers
    """Those in the batch."""
    faults: list[str]
    """Why each planned sample that is not in the batch is corrupt."""


def reader_threads() -> int:
    return min(_MOST_THREADS, own_cores())


class Loader:
    """Reads a split as `schema`'s model takes it: its modalities, and labels as its class ids."""

    def __init__(self, split: Split, schema: Schema, config: InputConfig, device: torch.device) -> None:
        self.split, self.schema, self._device = split, schema, device
        self._readers = {
            name: READERS[modality.kind](split, stored_name, modality, config, device)
            for name, (stored_name, modality) in self.check(split, schema).items()
        }
        if schema.captions:
            self._readers[CAPTION] = CaptionReader(split, CAPTION, schema.captions, config, device)
        # NO_LABEL, which is -1, indexes its own entry at the end.
        self._class_ids = np.append(translation(split.manifest.classes, schema.classes), NO_LABEL).astype(np.int64)
        cache_bytes = int(config.cache_gb * 1e9)
        self._fetcher = None if split.is_local else Fetcher(split.shards, cache_bytes, local_world_size())

    @staticmethod
    def check(split: Split, schema: Schema) -> dict[str, tuple[str, Modality]]:
        """For each of the model's modalities, its name in the data and how it is to be read."""
        stored = split.manifest.modalities
        targets = Modality(kind="features", width=len(schema.targets), dtype="float32")
        if schema.captions and stored.get(CAPTION, schema.captions).kind != "text":
            raise GatepoolError("this model needs its captions as text: leave them out of extract")
        matched = {}
        for name, expected in (schema.modalities | ({TARGETS: targets} if schema.targets else {})).items():
            found = stored.get(stored_name := schema.name_among(name, stored), expected)
            if found.kind != expected.kind or (found.kind == "features" and found.width != expected.width):
                raise GatepoolError(f"the model's {name!r} is {describe(expected)}, the data's {describe(found)}")
            theirs, ours = found.extractor, expected.extractor
            if theirs and ours and not theirs.agrees_with(ours, any_view=stored_name != name):
                raise GatepoolError(f"the model's {name!r} and the data's come from other encoders, settings or fits")
            if stored_name != name and found.is_grid and found.extractor and found.extractor.has_class_token:
                raise GatepoolError(
                    "a video's frames are class tokens, but the images are grids: extract them with grid=1"
                )
            matched[name] = stored_name, expected.model_copy(update={"dtype": found.dtype})
        if schema.modalities and not any(matched[name][0] in stored for name in schema.modalities):
            raise GatepoolError(f"the model takes {some(schema.modalities)}, but the data has {some(stored)}")
        return matched

    @classmethod
    def for_training(
        cls, data: str, modalities: list[str] | None, config: InputConfig, device: torch.device
    ) -> "Loader":
        """The labelled part of `train`, with the schema that a model trained on it would have."""
        split = Dataset(data).split("train").require(["labels"])
        return cls(split, split.schema(split.modalities(modalities)), config, device)

    def captions(self, rows: Integers) -> list[list[str]]:
        return self.split.index.texts(CAPTION, rows)

    def decoders(self) -> list[str]:
        return list(dict.fromkeys(name for reader in self._readers.values() for name in reader.decoders()))

    def plans(self, seed: int, position: int, size: int, stride: int) -> Iterator[Plan]:
        """Endless training batches of `size` samples, from `position`, `position + stride` and so on."""
        order = SampleOrder(len(self.split), seed)
        return ((self.split.rows[order.take(start, size)], (seed, start)) for start in count(position, stride))

    def shuffled(
        self, seed: int, position: int, size: int, stride: int, faults: list[str] | None = None
    ) -> Generator[Batch, None, None]:
        """As each batch is taken, `faults` gains the samples in it that another has stood in for."""
        with closing(self._ahead(self.plans(seed, position, size, stride))) as reads:
            for batch, _, found in reads:
                assert batch is not None
                if faults is not None:
                    faults += found
                yield batch

    def whole(self, batches: Iterable[Integers]) -> Generator[Read, None, None]:
        """These rows, each in full and without augmentation. Corrupt ones are left out."""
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

    def read(self, plan: Plan) -> Batch:
        batch, _, faults = self._read_around_faults(plan)
        if batch is None:
            raise GatepoolError(faults[0])
        return batch

    def extents(self, plan: Plan) -> list[Extent]:
        """What reading takes from storage, by each sample's place in the batch."""
        return [each for reader in self._readers.values() for each in reader.extents(plan[0], _draws(reader, plan))]

    def files(self, plan: Plan) -> BatchFiles:
        rows = plan[0]
        if self._fetcher is None:
            return LocalFiles(self.split, rows)
        shards = self.split.index.shards[rows].tolist()
        fetched = self._fetcher.fetch((shards[sample], offset, size) for sample, offset, size in self.extents(plan))
        return FetchedFiles(self.split, rows, fetched)

    def _read_around_faults(self, plan: Plan) -> Read:
        """In training a batch must stay full, so a corrupt sample's position draws another to stand in for it."""
        rows, drawn_at = plan
        batch, faults = self._attempt(plan)
        reasons = list(faults.values())
        for attempt in range(_STAND_IN_TRIES):
            if not faults:
                return Read(batch, rows, reasons)
            if drawn_at is None:
                if not len(rows := np.delete(rows, list(faults))):
                    return Read(None, rows, reasons)
            else:
                chosen = draws(drawn_at[0], len(READERS) + attempt, drawn_at[1], len(rows), 1)[:, 0] * len(self.split)
                rows = np.where(np.isin(np.arange(len(rows)), list(faults)), self.split.rows[chosen.astype(int)], rows)
            batch, faults = self._attempt((rows, drawn_at))
            reasons += faults.values() if drawn_at is None else ()
        raise GatepoolError(f"most samples of {self.split.name!r} are corrupt; for one: {reasons[0]}")

    def _attempt(self, plan: Plan) -> tuple[Batch, dict[int, str]]:
        rows = plan[0]
        with _beside_training(self._device), self.files(plan) as files:
            inputs = {name: reader.read(files, rows, _draws(reader, plan)) for name, reader in self._readers.items()}
            for name, reader in self._readers.items():
                if reader.name != name and reader.modality.kind == "features":  # A still's grid becomes one frame.
                    inputs[name] = Frames(mean(inputs[name])[:, None], inputs[name].lengths.clamp(max=1))
            stored = np.full((len(rows), 1), NO_LABEL) if self.split.withholds_labels else self.split.index.labels(rows)
            labels = torch.tensor(self._class_ids[stored], device=self._device)
            targets = inputs.pop(TARGETS).values[:, 0] if self.schema.targets else None
            captions = inputs.pop(CAPTION) if self.schema.captions else None
            return Batch(inputs, labels, targets, {}, captions, torch.tensor(rows, device=self._device)), files.faults

    def _ahead(self, plans: Iterator[Plan]) -> Generator[Read, None, None]:
        # An object store's threads mostly wait.
        threads = _MOST_THREADS if self._fetcher else reader_threads()
        pool = ThreadPoolExecutor(threads, "gatepool-reader")
        jobs = (pool.submit(self._read_around_faults, plan) for plan in plans)
        pending: deque[Future[Read]] = deque(islice(jobs, 2))
        try:
            while pending:
                read = pending.popleft().result()
                tensors = [leaf for leaf in tree_leaves(read.batch) if leaf is not None]
                depth = max(2, min(threads + 1, AHEAD_BYTES // max(1, sum(tensor.nbytes for tensor in tensors))))
                pending.extend(islice(jobs, max(0, depth - len(pending))))
                if self._device.type == "cuda":
                    for tensor in tensors:
                        tensor.record_stream(torch.cuda.current_stream(self._device))
                yield read
        finally:
            pool.shutdown(cancel_futures=True)


def _draws(reader: Reader, plan: Plan) -> Draws | None:
    rows, drawn_at = plan
    if drawn_at is None:
        return None
    # Modalities of one kind share their draws, which keeps aligned features aligned.
    return draws(drawn_at[0], list(READERS).index(reader.modality.kind), drawn_at[1], len(rows), reader.draws)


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
