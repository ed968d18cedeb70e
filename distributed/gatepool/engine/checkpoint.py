"""Whole tensors by name, so that a checkpoint loads on any number of ranks and at any ZeRO stage."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from gatepool.engine.run import CHECKPOINTS
from gatepool.errors import GatepoolError
from gatepool.files import Document, cannot_write, replacing

WEIGHTS, MOMENTS, _MANIFEST = "weights.safetensors", "moments.safetensors", "checkpoint.json"
_KEPT = 2

Tensors = dict[str, Tensor]


class Best(BaseModel):
    step: int
    metric: str
    metrics: dict[str, int | float]


class Progress(BaseModel):
    step: int = 0
    """Over all stages. What follows belongs to the current stage."""
    stage: int = 0
    stage_step: int = 0
    positions: dict[str, int] = {"data": 0}
    """Samples taken from each stream."""
    best: Best | None = None
    stale: int = 0
    """Validations since the metric last rose."""


class _Manifest(Document):
    progress: Progress


@dataclass(frozen=True)
class Checkpoints:
    run: Path

    def folder(self, step: int) -> Path:
        return self.run / CHECKPOINTS / f"step-{step:09d}"

    def latest(self) -> Progress | None:
        whole = self._whole()
        return _Manifest.read(whole[-1] / _MANIFEST).progress if whole else None

    def load(self, step: int, part: str) -> Tensors:
        try:
            return load_file(self.folder(step) / part)
        except (SafetensorError, FileNotFoundError) as error:
            raise GatepoolError(f"{self.folder(step) / part} is missing or damaged ({error})") from error

    def save(self, progress: Progress, weights: Tensors, moments: Tensors) -> None:
        folder = self.folder(progress.step)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            for part, tensors in ((WEIGHTS, weights), (MOMENTS, moments)):
                _write(folder / part, tensors)
            _Manifest(progress=progress).write(folder / _MANIFEST)
        except BaseException:
            shutil.rmtree(folder)
            raise
        self._prune()

    def _whole(self) -> list[Path]:
        """A checkpoint counts once its manifest is there."""
        return sorted(path.parent for path in (self.run / CHECKPOINTS).glob(f"step-*/{_MANIFEST}"))

    def _prune(self) -> None:
        kept = set(self._whole()[-_KEPT:])
        bests = [_Manifest.read(folder / _MANIFEST).progress.best for folder in kept]
        kept |= {self.folder(best.step) for best in bests if best}
        for folder in set((self.run / CHECKPOINTS).glob("step-*")) - kept:
            (folder / _MANIFEST).unlink(missing_ok=True)
            shutil.rmtree(folder)


def _write(path: Path, tensors: Tensors) -> None:
    # Copies, because safetensors refuses views of one buffer.
    copies = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    with replacing(path) as temporary:
        try:
            save_file(copies, temporary)
        except SafetensorError as error:
            raise cannot_write(path, error) from error
