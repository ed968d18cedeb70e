"""One run's best model, or several runs' as one."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn

from gatepool.config.loading import validated
from gatepool.config.tree import DecodeConfig
from gatepool.data.dataset import Split
from gatepool.data.loader import Loader
from gatepool.engine.extracting_loader import ExtractingLoader
from gatepool.engine.progress import Progress
from gatepool.engine.run import Run
from gatepool.engine.saved import Saved
from gatepool.engine.scoring import task_with
from gatepool.engine.tensors import Tensors, read_tensors
from gatepool.errors import GatepoolError
from gatepool.models.pretrained.extractor import FrozenEncoder
from gatepool.parallel import on_first_rank, tensors_from_first_rank
from gatepool.schema import Extractor
from gatepool.storage import Location, locate, stamp
from gatepool.tasks import Task
from gatepool.tasks.classification import Classification
from gatepool.tasks.ensemble import Ensemble
from gatepool.tasks.retrieval import Retrieval

Runs = str | Path | Sequence[str | Path]


class Trained:
    """`run` is the first, with the modalities of all."""

    def __init__(self, runs: Runs, **decode: float | None) -> None:
        self.saved = [Saved(each) for each in ([runs] if isinstance(runs, str | Location) else runs)]
        if not self.saved:
            raise GatepoolError("name a run or an export")
        self.folders, self._runs = [each.folder for each in self.saved], [each.run for each in self.saved]
        self.identity: list[object] = []
        """What the answers depend on, once the weights are loaded."""
        changes = {name: value for name, value in decode.items() if value is not None}
        for run in self._runs:
            run.config.decode = validated(DecodeConfig, run.config.decode.model_dump() | changes, "")
        self._encoders: dict[str, FrozenEncoder] = {}
        self.run = self._runs[0].model_copy(deep=True)
        for folder, other in zip(self.folders[1:], self._runs[1:], strict=True):
            if conflict := _conflict(self.run, other):
                raise GatepoolError(f"{folder} cannot be averaged with {self.folders[0]}: they differ in {conflict}")
            self.run.data_schema.modalities |= other.data_schema.modalities

    def loader(self, split: Split, device: torch.device, without: Sequence[str] = ()) -> Loader:
        """Where the model was trained on extracted features and the data is raw, this extracts them as it reads."""
        schema, stored = self.run.data_schema, split.manifest.modalities
        schema = schema.model_copy(update={"ignored": [*schema.ignored, *without]})
        raw = []
        for name, modality in schema.modalities.items():
            found = stored.get(schema.name_among(name, stored))
            if modality.extractor and found and found.kind == modality.extractor.source.kind:
                self._encoders[name] = self._encoders.get(name) or extractor_of(modality.extractor, device)
                raw.append(name)
        return ExtractingLoader(
            split, schema, self.run.config.input, device, {name: self._encoders[name] for name in raw}
        )

    def task(self, device: torch.device) -> Task:
        tasks = [self._task_of(saved, device) for saved in self.saved]
        if len(tasks) == 1:
            return tasks[0]
        if all(isinstance(task, Retrieval) for task in tasks):
            return Retrieval(nn.ModuleList(task.model for task in tasks), self.run.data_schema, self.run.config).to(
                device
            )
        classifiers = [task for task in tasks if isinstance(task, Classification)]
        if len(classifiers) < len(tasks):
            raise GatepoolError("only classifiers can be averaged, or only retrieval models")
        return Ensemble(classifiers, self.run.data_schema, self.run.config).to(device)

    def _task_of(self, saved: Saved, device: torch.device) -> Task:
        found: list[Progress] = []

        def read() -> Tensors:
            weights, progress = saved.best()
            found.append(progress)
            return weights

        weights = tensors_from_first_rank(read, device)
        progress = on_first_rank(found.pop)
        self.identity += [saved.folder.absolute(), saved.run.model_dump_json(), progress.model_dump_json()]
        task = task_with(weights, saved.run.data_schema, saved.run.config, device, progress.stage)
        task.thresholds = progress.thresholds
        return task


def extractor_of(extractor: Extractor, device: torch.device) -> FrozenEncoder:
    kept = locate(extractor.weights) if extractor.weights else None
    try:
        return FrozenEncoder(extractor, device, read_tensors(kept) if kept and stamp(kept) else None)
    except GatepoolError as error:
        raise GatepoolError(f"{kept} is {'damaged' if stamp(kept) else 'gone'}: {error}") if kept else error from None


def _conflict(first: Run, second: Run) -> str | None:
    ours, theirs = first.data_schema, second.data_schema
    kinds = {modality.kind for modality in theirs.modalities.values()}
    conflicts = {
        "their classes": ours.classes.names != theirs.classes.names,
        "a modality": any(
            repr(ours.modalities.get(name, each)) != repr(each) for name, each in theirs.modalities.items()
        ),
        "the modalities that they go without": ours.ignored != theirs.ignored,
        "their vocabulary": ours.captions != theirs.captions,
        "input.text.tokens": "text" in kinds and first.config.input.text.tokens != second.config.input.text.tokens,
        "how media is packed": ours.media != theirs.media,
        "input.pictures.size": "pictures" in kinds
        and first.config.input.pictures.size != second.config.input.pictures.size,
        "input.sound.mels": "sound" in kinds and first.config.input.sound.mels != second.config.input.sound.mels,
    }
    return next((name for name, differs in conflicts.items() if differs), None)
