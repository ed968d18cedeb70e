"""One run's best model, or several runs' as one."""

from collections.abc import Sequence
from pathlib import Path

import torch

from gatepool.engine.checkpoint import Checkpoints
from gatepool.engine.run import Run
from gatepool.engine.scoring import task_with
from gatepool.errors import GatepoolError
from gatepool.parallel import tensors_from_first_rank
from gatepool.storage import locate
from gatepool.tasks import Task
from gatepool.tasks.classification import Classification
from gatepool.tasks.ensemble import Ensemble

Runs = str | Path | Sequence[str | Path]


class Trained:
    """`run` is the first, with the modalities of all."""

    def __init__(self, runs: Runs) -> None:
        self.folders = [locate(each) for each in ([runs] if isinstance(runs, str | Path) else runs)]
        self._runs = list(map(Run.open, self.folders))
        self.run = self._runs[0].model_copy(deep=True)
        for folder, other in zip(self.folders[1:], self._runs[1:], strict=True):
            if conflict := _conflict(self.run, other):
                raise GatepoolError(f"{folder} cannot be averaged with {self.folders[0]}: they differ in {conflict}")
            self.run.data_schema.modalities |= other.data_schema.modalities

    def task(self, device: torch.device) -> Task:
        tasks = [
            task_with(
                tensors_from_first_rank(Checkpoints(folder).best_weights, device), run.data_schema, run.config, device
            )
            for folder, run in zip(self.folders, self._runs, strict=True)
        ]
        if len(tasks) == 1:
            return tasks[0]
        classifiers = [task for task in tasks if isinstance(task, Classification)]
        if len(classifiers) < len(tasks):
            raise GatepoolError("only classifiers can be averaged")
        return Ensemble(classifiers, self.run.data_schema, self.run.config).to(device)


def _conflict(first: Run, second: Run) -> str | None:
    ours, theirs = first.data_schema, second.data_schema
    kinds = {modality.kind for modality in theirs.modalities.values()}
    conflicts = {
        "their classes": ours.classes.names != theirs.classes.names,
        "a modality": any(ours.modalities.get(name, each) != each for name, each in theirs.modalities.items()),
        "how media is packed": ours.media != theirs.media,
        "input.pictures.size": "pictures" in kinds
        and first.config.input.pictures.size != second.config.input.pictures.size,
        "input.sound.mels": "sound" in kinds and first.config.input.sound.mels != second.config.input.sound.mels,
    }
    return next((name for name, differs in conflicts.items() if differs), None)
