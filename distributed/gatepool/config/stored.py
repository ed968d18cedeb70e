"""The settings that a run or an export keeps, as a recipe for fine-tuning it."""

from typing import Any

from gatepool.config.tree import Config
from gatepool.errors import GatepoolError
from gatepool.files import Document
from gatepool.storage import Location, stamp

RUN_FILE, EXPORT_FILE = "run.json", "model.json"

# What is minimised, and how. The rest of `train` was chosen for the size of the other dataset.
_OBJECTIVE = {"losses", "updates", "streams", "lr", "momentum", "clip", "weight_decay", "penalty", "penalised", "zero"}
_WARMUP = 0.03


class _Stored(Document):
    config: Config


def model_file(folder: Location) -> Location | None:
    return next((folder / name for name in (RUN_FILE, EXPORT_FILE) if stamp(folder / name)), None)


def stored_model(folder: Location) -> Location:
    if not (file := model_file(folder)):
        raise GatepoolError(f"{folder} is not a run or an export")
    return file


def fine_tuning_recipe(file: Location) -> dict[str, Any]:
    """The same model and inputs, under the objective of the last stage."""
    config = _Stored.read(file).config
    last = config.stage_settings()[-1]
    return {
        "init": str(file.parent),
        "task": last.task,
        "input": config.input.model_dump(),
        "decode": config.decode.model_dump(),
        # A new head has only a short run in which to find its biases and statistics.
        "model": config.model.model_dump(exclude={"init", "norm_momentum"}),
        "train": last.model_dump(include=_OBJECTIVE) | {"warmup": _WARMUP},
    }
