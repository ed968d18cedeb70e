"""`gatepool eval`."""

from pathlib import Path

from gatepool.data.dataset import Dataset, Split
from gatepool.data.foreign import PIPE
from gatepool.data.loader import Loader
from gatepool.engine.run import Run
from gatepool.engine.runtime import chosen_kernels, join_ranks, local_device
from gatepool.engine.scoring import best_task, measure
from gatepool.errors import GatepoolError


def evaluate(
    run: str | Path, *, split: str | None = None, data: str | Path | None = None, batch: int | None = None
) -> dict[str, float]:
    """The metrics of the run's best checkpoint, by default on its validation split."""
    stored, device = Run.open(Path(run)), local_device()
    config = stored.config
    if data is None and config.data.startswith(PIPE):
        raise GatepoolError(f"{run} was trained from a command, which runs only if you give it as --data")
    dataset = Dataset(config.data if data is None else data)
    same_data = dataset.fingerprint() == stored.data_fingerprint
    if data is None and not same_data:
        raise GatepoolError(f"{config.data} has changed since {run} was trained: give it as --data to use it")
    loader = Loader(_choose(dataset, split, same_data).require_labels(), stored.data_schema, config.input, device)
    join_ranks(device)
    with chosen_kernels(config, device):
        return measure(best_task(Path(run), stored, device), loader, batch or config.eval_batch)


def _choose(dataset: Dataset, split: str | None, same_data: bool) -> Split:
    """Nothing is held out of a split that the run never trained on, unless `val` is asked for."""
    stored = list(dataset.manifest.splits)
    if not same_data and (split in stored or (split is None and len(stored) == 1)):
        return dataset.stored(split or stored[0])
    return dataset.split(split or "val")
