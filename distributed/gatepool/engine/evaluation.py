"""`gatepool eval`."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gatepool.config.tree import KAGGLE_PAIRS
from gatepool.data.classes import translation
from gatepool.data.dataset import Dataset, Split
from gatepool.data.foreign import PIPE
from gatepool.data.loader import Loader
from gatepool.engine.run import Run
from gatepool.engine.runtime import chosen_kernels
from gatepool.engine.scoring import SplitScores, measure
from gatepool.engine.submissions import check_submissions, write_submissions
from gatepool.engine.trained import Runs, Trained
from gatepool.errors import GatepoolError, some
from gatepool.parallel import join_ranks, local_device, on_first_rank, watching
from gatepool.storage import Location

log = logging.getLogger(__name__)


def evaluate(
    run: Runs,
    *,
    split: str | None = None,
    data: str | Path | None = None,
    batch: int | None = None,
    subset: int | None = None,
    kaggle: str | Path | None = None,
    coco: str | Path | None = None,
    beam: int | None = None,
) -> dict[str, float]:
    """The metrics of a run's best checkpoint, or of several runs' mean, by default on the validation split."""
    evaluation = Evaluation(Trained(run, beam=beam), split, data, subset, batch)
    on_first_rank(lambda: check_submissions(evaluation.task, kaggle, coco))
    metrics, (rows, scored, _) = evaluation.measure()
    if kaggle or coco:
        answers = zip(
            map(evaluation.split.index.key, rows), evaluation.task.predictions(scored, KAGGLE_PAIRS), strict=True
        )
        predictions = [{"input": key, **answer} for key, answer in answers]
        on_first_rank(lambda: write_submissions(lambda: predictions, kaggle, coco))
    return metrics


class Evaluation:
    """A trained model, and the samples that it is to be scored on."""

    def __init__(
        self, trained: Trained, split: str | None, data: str | Path | None, subset: int | None, batch: int | None = None
    ) -> None:
        stored, self._trained, self._device = trained.run, trained, local_device()
        self._config = stored.config.model_copy(update={"eval_batch": batch or stored.config.eval_batch})
        dataset = _own_dataset(stored, trained.folders[0]) if data is None else Dataset(data)
        chosen = _choose(dataset, split, dataset.fingerprint() == stored.data_fingerprint)
        join_ranks()
        self.task = trained.task(self._device)
        self.split = chosen.require([need for need in self.task.needs if need != "slots"]).subset(subset)

    def measure(self, without: Sequence[str] = ()) -> tuple[dict[str, float], SplitScores]:
        """With these modalities taken away, only the quick metrics."""
        with watching(self._config.stall_seconds), chosen_kernels(self._config, self._device):
            loader = self._trained.loader(self.split, self._device, without)
            if "labels" in self.task.needs and not without:
                _check_labels(loader)
            return measure(self.task, loader, self._config, thoroughly=not without)


class DataGoneError(GatepoolError):
    """The samples that a model was trained on are not to be had."""


def _own_dataset(run: Run, folder: Location) -> Dataset:
    data = run.config.data
    if not data or data.startswith(PIPE):
        raise DataGoneError(f"{folder} was trained from a command or URL, which is used only if you give it as --data")
    try:
        dataset = Dataset(data)
    except GatepoolError as error:
        raise DataGoneError(f"{error}; name the data with --data") from error
    if dataset.fingerprint() != run.data_fingerprint:
        raise DataGoneError(f"{data} has changed since {folder} was trained: give it as --data to use it")
    return dataset


def _check_labels(loader: Loader) -> None:
    split, schema = loader.split, loader.schema
    if list(schema.targets) != split.manifest.targets:
        wanted, found = (some(names) or "classes" for names in (schema.targets, split.manifest.targets))
        raise GatepoolError(f"the run predicts {wanted}, but the data has {found}")
    if schema.targets:
        return
    counts = split.index.class_counts(split.rows, len(split.manifest.classes.names))
    trained = np.isin(translation(split.manifest.classes, schema.classes), np.flatnonzero(schema.class_counts))
    if counts.any() and not counts[trained].any():
        names = some(split.manifest.classes.names[number] for number in np.flatnonzero(counts))
        raise GatepoolError(f"the run was trained on none of its classes, so {split.name!r} cannot be scored: {names}")
    if unseen := counts[~trained].sum():
        log.info("%d of %d labels are of classes with no training sample, and count as misses", unseen, counts.sum())


def _choose(dataset: Dataset, split: str | None, same_data: bool) -> Split:
    """Nothing is held out of a split that the run never trained on, unless `val` is asked for."""
    stored = list(dataset.manifest.splits)
    if not same_data and (split in stored or (split is None and len(stored) == 1)):
        return dataset.stored(split or stored[0])
    return dataset.split(split or "val")
