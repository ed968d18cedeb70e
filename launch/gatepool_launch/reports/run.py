"""A run's curves, and how its best model does on a split."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gatepool.config import to_yaml
from gatepool.data.media.encoding import as_jpeg
from gatepool.engine.checkpoint import Checkpoints
from gatepool.engine.evaluation import DataGoneError
from gatepool.engine.review import review
from gatepool.engine.run import logged
from gatepool.engine.saved import Export, Saved
from gatepool_launch.display import answer
from gatepool_launch.reports.charts import Chart, data_url, drawing

log = logging.getLogger("gatepool.report")

_TRAINING_CURVES = {"loss": "loss", "lr": "learning rate"}
_SPEED_CURVES = {"samples_per_s": "samples a second", "data_wait": "data wait, as a share of the time"}
_MOST_VALIDATION_CURVES = 6


def run_page(folder: str | Path, split: str | None, data: str | Path | None, subset: int | None) -> dict[str, Any]:
    saved = Saved(folder)
    schema, config = saved.run.data_schema, saved.run.config
    training = logged(saved.folder, "train")
    validations = [
        {name: row[name] for name in row if name not in ("split", "time")} for row in logged(saved.folder, "val")
    ]
    metrics = dict.fromkeys(name for row in validations for name in row if name not in ("step", "count", "corrupt"))
    page = {
        "model": config.model.name,
        "schema": schema,
        "settings": to_yaml(config.without_places(), without={"data", "out", "source", "init"}),
        "validations": validations,
        "sections": {
            "Training": _curves(training, _TRAINING_CURVES),
            "Throughput": _curves(training, _SPEED_CURVES),
            "Validation": _curves(validations, {name: name for name in list(metrics)[:_MOST_VALIDATION_CURVES]}),
        },
        "answer": answer,
        "picture": _embedded,
    }
    if not (isinstance(saved.run, Export) or Checkpoints(saved.folder).steps()):
        return page | {"unscored": "There is no checkpoint to score yet."}
    try:
        return page | {"review": review(folder, split, data, subset)}
    except DataGoneError as error:
        if split or subset:
            raise
        log.warning("the page has only curves: %s", error)
        return page | {"unscored": "The data was not found, so classes and mistakes are left out. Name it with --data."}


def _curves(records: list[dict[str, Any]], labels: dict[str, str]) -> list[Chart]:
    charts: list[Chart] = []
    for name, label in labels.items() if records else ():
        with drawing(charts, label, ("step", label)) as axes:
            steps, values = np.array([[each["step"], each.get(name)] for each in records], float).T
            axes.plot(steps, values, ".-" if len(records) < 50 else "-")
            if name in _SPEED_CURVES:
                axes.set_ylim(0, 1 if name == "data_wait" else None)
    return charts


def _embedded(picture: Image.Image) -> str:
    return data_url("image/jpeg", as_jpeg(picture))
