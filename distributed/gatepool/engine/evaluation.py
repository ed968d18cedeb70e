"""`gatepool eval`."""

import logging
from pathlib import Path

import numpy as np

from gatepool.data.classes import translation
from gatepool.data.dataset import Dataset, Split
from gatepool.data.foreign import PIPE
from gatepool.data.loader import Loader
from gatepool.engine.run import Run
from gatepool.engine.runtime import chosen_kernels
from gatepool.engine.scoring import best_task, measure
from gatepool.errors import GatepoolError, some
from gatepool.parallel import join_ranks, local_device, watching
from gatepool.storage import locate

log = logging.getLogger(__name__)


def evaluate(
    run: str | Path, *, split: str | None = None, data: str | Path | None = None, batch: int | None = None
) -> dict[str, float]:
    """The metrics of the run's best checkpoint, by default on its validation split."""
    stored, device = Run.open(locate(run)), local_device()
    config = stored.config
    if data is None and config.data.startswith(PIPE):
        raise GatepoolError(f"{run} was trained from a command, which runs only if you give it as --data")
    dataset = Dataset(config.data if data is None else data)
    same_data = dataset.fingerprint() == stored.data_fingerprint
    if data is None and not same_data:
        raise GatepoolError(f"{config.data} has changed since {run} was trained: give it as --data to use it")
    loader = Loader(_choose(dataset, split, same_data).require_labels(), stored.data_schema, config.input, device)
    _check_classes(loader)
    join_ranks()
    with watching(config.stall_seconds), chosen_kernels(config, device):
        return measure(best_task(locate(run), stored, device), loader, batch or config.eval_batch, config.max_corrupt)


def _check_classes(loader: Loader) -> None:
    split, schema = loader.split, loader.schema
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
