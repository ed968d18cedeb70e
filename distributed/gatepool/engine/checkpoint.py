"""Whole tensors by name, so that a checkpoint loads on any number of ranks and at any ZeRO stage."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress

from gatepool.engine.progress import Progress
from gatepool.engine.run import CHECKPOINTS
from gatepool.engine.tensors import Tensors, read_tensors, write_tensors
from gatepool.errors import DamagedError, GatepoolError
from gatepool.files import Document
from gatepool.locks import Confirm
from gatepool.storage import Location, names_in, remove, stamp

log = logging.getLogger(__name__)

WEIGHTS, MOMENTS, _MANIFEST = "weights.safetensors", "moments.safetensors", "checkpoint.json"
_KEPT = 2


class _Manifest(Document):
    progress: Progress
    checksums: dict[str, int]


class Checkpoints:
    """A checkpoint counts once its manifest is there, since an object store cannot rename a folder."""

    def __init__(self, run: Location, confirm_lock: Confirm = lambda: None) -> None:
        self._run, self.confirm_lock = run, confirm_lock

    def steps(self) -> list[int]:
        """Newest first."""
        return [step for step in self._begun() if stamp(self._folder(step) / _MANIFEST)]

    def progress(self, step: int) -> Progress:
        return _Manifest.read(self._folder(step) / _MANIFEST).progress

    def load(self, step: int, part: str) -> Tensors:
        folder = self._folder(step)
        try:
            return read_tensors(folder / part, _Manifest.read(folder / _MANIFEST).checksums[part])
        except (FileNotFoundError, KeyError) as error:
            raise DamagedError(f"{folder / _MANIFEST} is missing or damaged") from error

    def latest(self) -> tuple[Progress, Tensors, Tensors] | None:
        """The newest checkpoint that is whole, with its weights and moments."""
        damage = []
        for step in self.steps():
            try:
                found = self.progress(step), self.load(step, WEIGHTS), self.load(step, MOMENTS)
            except DamagedError as error:
                damage.append(str(error))
                continue
            for reason in damage:
                log.warning("%s; going back to step %d", reason, step)
            return found
        if damage:
            raise GatepoolError(f"{self._run} has no whole checkpoint to continue from: {damage[0]}")
        return None

    def best(self) -> tuple[Tensors, Progress]:
        """If those weights are damaged, the best of an earlier checkpoint's time, and then the newest."""
        damage: list[str] = []
        steps = self.steps()
        for step in dict.fromkeys([*self._best_steps(steps, damage), *steps]):
            try:
                found = self.load(step, WEIGHTS), self.progress(step)
            except DamagedError as error:
                damage.append(str(error))
                continue
            for reason in dict.fromkeys(damage):
                log.warning("%s; using the weights of step %d", reason, step)
            return found
        raise GatepoolError(damage[0] if damage else f"{self._run} has no checkpoint yet")

    def save(self, progress: Progress, weights: Tensors, moments: Tensors) -> None:
        path = self._folder(progress.step) / _MANIFEST
        # A step is saved again only to add a validation that a signal put off, and its tensors stand.
        checksums = (
            _Manifest.read(path).checksums if stamp(path) else self._write_tensors(progress.step, weights, moments)
        )
        self.confirm_lock()
        _Manifest(progress=progress, checksums=checksums).write(path)
        newest = self.steps()[:_KEPT]
        for step in set(self._begun()) - {*newest, *self._best_steps(newest, [])}:
            self._discard(step)

    def discard_after(self, last: int) -> None:
        for step in self._begun():
            if step > last:
                self._discard(step)

    def _write_tensors(self, step: int, weights: Tensors, moments: Tensors) -> dict[str, int]:
        folder = self._folder(step)
        remove(folder)
        try:
            return {
                WEIGHTS: write_tensors(folder / WEIGHTS, weights),
                MOMENTS: write_tensors(folder / MOMENTS, moments),
            }
        except GatepoolError:
            with suppress(GatepoolError, OSError):
                self.confirm_lock()
                remove(folder)
            raise

    def _discard(self, step: int) -> None:
        remove(self._folder(step) / _MANIFEST)
        remove(self._folder(step))

    def _begun(self) -> list[int]:
        names = names_in(self._run / CHECKPOINTS)
        return sorted((int(name[5:]) for name in names if re.fullmatch(r"step-\d{9,}", name)), reverse=True)

    def _best_steps(self, steps: list[int], damage: list[str]) -> Iterator[int]:
        for step in steps:
            try:
                best = self.progress(step).best
            except DamagedError as error:
                damage.append(str(error))
            else:
                yield best.step if best else step

    def _folder(self, step: int) -> Location:
        return self._run / CHECKPOINTS / f"step-{step:09d}"
