"""What the steps since the last log line came to, over all ranks, and whether the run may go on."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from gatepool.config import TrainConfig
from gatepool.data.corruption import CorruptSamples
from gatepool.engine.progress import Progress
from gatepool.engine.update import Update
from gatepool.errors import GatepoolError
from gatepool.parallel import gather_objects, sum_over_ranks, world_size

log = logging.getLogger(__name__)


class Stopwatch:
    """Throughput, and the share of the time spent waiting for data, since the last lap."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._start, self._waited = time.perf_counter(), 0.0

    @contextmanager
    def waiting(self) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._waited += time.perf_counter() - start

    def lap(self, samples: int) -> dict[str, float]:
        elapsed, waited = time.perf_counter() - self._start, self._waited
        self.restart()
        return {"samples_per_s": samples / elapsed, "data_wait": waited / elapsed}


class Tally:
    def __init__(self, settings: TrainConfig, update: Update, samples: int, max_corrupt: float) -> None:
        self._settings, self._update, self._samples = settings, update, samples
        self._corrupt, self._samples_read = CorruptSamples(samples, max_corrupt), 0
        self.stopwatch = Stopwatch()
        self.losses: list[dict[str, Tensor]] = []
        self.faults: list[str] = []

    def settle(self, progress: Progress) -> dict[str, float]:
        """This waits for the device."""
        steps = len(self.losses)
        table = torch.stack([torch.stack(list(step.values())) for step in self.losses])
        means = dict(zip(self.losses[0], (sum_over_ranks(table) / world_size()).nanmean(0).tolist(), strict=True))
        self.losses.clear()
        self._samples_read += steps * self._settings.batch
        values = {
            "loss": sum(means.values()),
            **means,
            "epoch": progress.positions["data"] / self._samples,
            "corrupt": self._count_corrupt(progress, table.device),
            "skipped": self._count_skipped(progress, steps),
        }
        return values | self.stopwatch.lap(steps * self._settings.batch)

    def _count_corrupt(self, progress: Progress, device: torch.device) -> int:
        count = int(sum_over_ranks(torch.tensor(len(self.faults), device=device)))
        if count:
            progress.corrupt += count
            self._corrupt.add((fault for own in gather_objects(self.faults) for fault in own), self._samples_read)
            self.faults.clear()
        return count

    def _count_skipped(self, progress: Progress, steps: int) -> int:
        skipped, in_a_row = self._update.skipped.tolist()
        if skipped:
            log.warning("step %d: skipped %d of the last %d updates as not finite", progress.step, skipped, steps)
            self._update.skipped[0] = 0
        if in_a_row >= self._settings.max_skipped:
            raise GatepoolError(f"step {progress.step}: {in_a_row} updates in a row were not finite: lower train.lr")
        return int(skipped)
