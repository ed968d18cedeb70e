"""`gatepool eval`."""

import logging
from pathlib import Path

import numpy as np

from gatepool.data.classes import translation
from gatepool.data.dataset import Dataset, Split
from gatepool.data.foreign import PIPE
from gatepool.data.loader import Loader
from gatepool.engine.ensembles import Runs, Trained
from gatepool.engine.runtime import chosen_kernels
from gatepool.engine.scoring import measure
from gatepool.engine.submissions import PAIRS, write_submissions
from gatepool.errors import GatepoolError, some
from gatepool.parallel import join_ranks, local_device, on_first_rank, watching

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
    trained, device = Trained(run, beam=beam), local_device()
    stored, run = trained.run, str(trained.folders[0])
    config = stored.config.model_copy(update={"eval_batch": batch or stored.config.eval_batch})
    if data is None and config.data.startswith(PIPE):
        raise GatepoolError(f"{run} was trained from a command, which runs only if you give it as --data")
    dataset = Dataset(config.data if data is None else data)
    same_data = dataset.fingerprint() == stored.data_fingerprint
    if data is None and not same_data:
        raise GatepoolError(f"{config.data} has changed since {run} was trained: give it as --data to use it")
    chosen = _choose(dataset, split, same_data)
    join_ranks()
    with watching(config.stall_seconds), chosen_kernels(config, device):
        task = trained.task(device)
        loader = trained.loader(chosen.require([need for need in task.needs if need != "slots"]).subset(subset), device)
        if "labels" in task.needs:
            _check_labels(loader)
        metrics, (rows, scored, _) = measure(task, loader, config, thoroughly=True)
    if kaggle or coco:
        answers = zip(map(loader.split.index.key, rows), task.predictions(scored, PAIRS), strict=True)
        on_first_rank(lambda: write_submissions([{"input": key, **answer} for key, answer in answers], kaggle, coco))
    return metrics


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
