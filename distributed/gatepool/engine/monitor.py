"""The progress bar, metrics.jsonl and TensorBoard."""

import json
import logging
import math
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch.utils.tensorboard import SummaryWriter

from gatepool.engine.run import METRICS_FILE, TENSORBOARD, Run, logged
from gatepool.engine.tracking import Tracker
from gatepool.files import write_text
from gatepool.progress import progress_bar
from gatepool.storage import cannot_write, copy_folder, locate

log = logging.getLogger(__name__)


class Monitor:
    """Records a run from step `start` on. Only an `active` one, which is rank 0's, shows or writes anything."""

    def __init__(self, run: Run, start: int, active: bool) -> None:
        self._run, self._active = locate(run.config.out), active
        self._tracker = Tracker(run) if active and run.config.wandb else None
        self._bar = progress_bar("", 0, disable=True)
        if active:
            # An object cannot be appended to, so the logs of such a run grow here and are copied there.
            self._scratch = None if isinstance(self._run, Path) else TemporaryDirectory(prefix="gatepool-")
            self._folder = Path(self._scratch.name if self._scratch else str(self._run))
            kept = [record for record in logged(self._run) if record["step"] <= start]  # The rest will run again.
            write_text(self._folder / METRICS_FILE, "".join(f"{json.dumps(record)}\n" for record in kept))
            self._board = SummaryWriter(str(self._folder / TENSORBOARD), purge_step=start + 1)

    def begin_stage(self, title: str, done: int, total: int) -> None:
        self._bar.close()
        self._bar = progress_bar(title, total, initial=done, unit="step", disable=not self._active)

    def advance(self) -> None:
        self._bar.update()

    def training(self, step: int, values: dict[str, float]) -> None:
        self._record("train", step, values)
        summary = "loss {loss:.4g}, {samples_per_s:,.0f} samples/s, data wait {data_wait:.0%}"
        self._bar.set_postfix_str(summary.format_map(values), refresh=False)

    def validation(self, step: int, metrics: dict[str, float], is_best: bool) -> None:
        self._record("val", step, metrics)
        scores = "  ".join(
            f"{name} {value:.4f}"
            for name, value in metrics.items()
            if name not in ("count", "corrupt") and "." not in name
        )
        log.info("step %d: val %s%s", step, scores, "  (best)" if is_best else "")

    def publish(self) -> None:
        """Bring an object store's copy of the logs up to date."""
        if self._scratch:
            self._board.flush()
            copy_folder(self._folder, self._run)

    def close(self) -> None:
        self._bar.close()
        if self._tracker:
            self._tracker.close()
        if self._active:
            with suppress(OSError):  # The disk is full, and the error that says so is on its way.
                self._board.close()
            if self._scratch:
                self._scratch.cleanup()

    def _record(self, split: str, step: int, values: dict[str, float]) -> None:
        if not self._active:
            return
        if self._tracker:
            self._tracker.record(step, {f"{split}/{name}": value for name, value in values.items()})
        finite: dict[str, Any] = {name: value if math.isfinite(value) else None for name, value in values.items()}
        try:
            with (self._folder / METRICS_FILE).open("a") as file:
                file.write(json.dumps({"step": step, "split": split, "time": round(time.time(), 3), **finite}) + "\n")
            for name, value in values.items():
                self._board.add_scalar(f"{split}/{name}", value, step)
        except OSError as error:
            raise cannot_write(self._folder / METRICS_FILE, error) from error
