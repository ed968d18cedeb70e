"""A rank of one trial after another. Its imports, CUDA context and compiled kernels stay warm, and nothing else."""

import gc
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, closing
from logging.handlers import BufferingHandler
from typing import Literal, NamedTuple

from gatepool import GatepoolError
from gatepool.config import Config
from gatepool.errors import is_lost_peer
from gatepool.network import STORE_VARIABLE
from gatepool.storage import StorageError
from gatepool_launch.rays.ranks import Rank

_MOST_WARNINGS = 100


class Report(NamedTuple):
    scores: list[float] = []
    metrics: dict[str, float] = {}
    finished: bool = False
    warnings: list[str] = []
    error: str | None = None
    blame: Literal["trial", "peer", "storage"] = "trial"
    stage: int = 0


class TrialRank(Rank):
    def __init__(self, folder: str, path: list[str]) -> None:
        super().__init__(folder, path)
        self._open = ExitStack()
        self._rounds: Iterator[object] | None = None
        self._warnings = BufferingHandler(_MOST_WARNINGS)
        self._warnings.setLevel(logging.WARNING)
        logging.getLogger("gatepool").addHandler(self._warnings)

    def begin(self, config: Config, environment: dict[str, str], gpu_share: float) -> None:
        os.environ.pop(STORE_VARIABLE, None)
        os.environ.update(environment)
        self._config, self._gpu_share = config, gpu_share

    def reach(self, rung: int) -> Report:
        """Train until the run has been validated this many times and saved, unless it has been."""
        try:
            self._rounds = self._rounds or self._start()
            while len(self._trainer.progress.scores) < rung and next(self._rounds, None):
                pass
            self._trainer.saver.wait()
        except Exception as error:  # Whatever it is, it is this trial's result.
            cause = str(error) if isinstance(error, GatepoolError) else f"{type(error).__name__}: {error}"
            report = Report(error=" ".join(cause.split())[:500])
            if isinstance(error, StorageError):
                return report._replace(blame="storage")
            return report._replace(blame="peer") if is_lost_peer(error) else report
        progress, warnings = self._trainer.progress, [record.getMessage() for record in self._warnings.buffer]
        self._warnings.flush()
        metrics = progress.best.metrics if progress.best else {}
        return Report(
            progress.scores[:rung],
            metrics,
            self._trainer.is_finished and len(progress.scores) <= rung,
            warnings,
            stage=progress.stage,
        )

    def end(self) -> None:
        import torch

        self._open.close()
        self._rounds = None
        vars(self).pop("_trainer", None)
        gc.collect()
        gc.freeze()  # What is left is the imports, which the next collection need not search again.
        if torch.cuda.is_initialized():
            torch._C._cuda_clearCublasWorkspaces()  # It keeps one for each stream that a trial has made.
            torch.cuda.empty_cache()

    def _start(self) -> Iterator[object]:
        # Only now, because torch reads the GPUs and threads from the environment as it is imported.
        import torch

        from gatepool.engine.training import opened
        from gatepool.engine.zero import leave_ranks
        from gatepool.parallel import local_device

        if 0 < self._gpu_share < 1:
            torch.cuda.set_per_process_memory_fraction(self._gpu_share, local_device())
        self._open.callback(leave_ranks)
        # A killed search's ranks hold their runs for a few seconds more.
        self._trainer = self._open.enter_context(opened(self._config, wait=True))
        return self._open.enter_context(closing(self._trainer.rounds()))
