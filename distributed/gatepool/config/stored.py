"""The settings that a run or an export keeps, as a recipe for fine-tuning it."""

from typing import Any

from gatepool.config.tree import Config
from gatepool.errors import GatepoolError
from gatepool.files import Document
from gatepool.storage import Location, stamp

RUN_FILE, EXPORT_FILE = "run.json", "model.json"

# What is minimised, and how. The rest of `train` was chosen for the size of the other dataset.
_OBJECTIVE = {
    "losses",
    "updates",
    "streams",
    "lr",
    "momentum",
    "pretrained_lr",
    "clip",
    "weight_decay",
    "penalty",
    "penalised",
    "zero",
}
_WARMUP, _LARGEST_BATCH = 0.03, 32


class _Stored(Document):
    config: Config


def model_file(folder: Location) -> Location | None:
    return next((folder / name for name in (RUN_FILE, EXPORT_FILE) if stamp(folder / name)), None)


def stored_model(folder: Location) -> Location:
    if not (file := model_file(folder)):
        raise GatepoolError(f"{folder} is not a run or an export")
    return file


def fine_tuning_recipe(file: Location) -> dict[str, Any]:
    """The same model and inputs, under the objective of the last stage that learns from the data's own answers."""
    config = _Stored.read(file).config
    *_, last = [stage for stage in config.stage_settings() if stage.task != "self-critical"] or config.stage_settings()
    return {
        "init": str(file.parent),
        "task": last.task,
        "validation_subset": config.validation_subset,
        "input": config.input.model_dump(),
        "decode": config.decode.model_dump(),
        # A new head has only a short run in which to find its biases and statistics.
        "model": config.model.model_dump(exclude={"init", "norm_momentum"}),
        "train": last.model_dump(include=_OBJECTIVE) | {"warmup": _WARMUP, "batch": min(last.batch, _LARGEST_BATCH)},
        "tune": {"space": {"train": {"lr": f"loguniform({last.lr / 10:g}, {last.lr * 5:g})"}}},
    }
