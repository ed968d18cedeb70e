"""Predictions as the YouTube-8M challenge and COCO take them."""

import csv
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gatepool.config.tree import KAGGLE_PAIRS
from gatepool.errors import GatepoolError
from gatepool.files import inert, refuse_overwriting, write_text
from gatepool.storage import locate, replacing
from gatepool.tasks import Task
from gatepool.tasks.captioning import Describing
from gatepool.tasks.classification import Classification

Predictions = Iterable[dict[str, Any]]


def check_submissions(task: Task, kaggle: str | Path | None, coco: str | Path | None) -> None:
    if kaggle and not isinstance(task, Classification):
        raise GatepoolError("Kaggle's CSV holds classes, which this model does not predict")
    if coco and not isinstance(task, Describing):
        raise GatepoolError("COCO's JSON holds captions, which this model does not write")
    for path, start in ((kaggle, b"VideoId,LabelConfidencePairs"), (coco, b'[{"image_id"')):
        if path:
            refuse_overwriting(locate(path), start)


def write_submissions(
    predictions: Callable[[], Predictions], kaggle: str | Path | None, coco: str | Path | None
) -> None:
    for write, path in ((_write_kaggle, kaggle), (_write_coco, coco)):
        if path:
            write(path, (each for each in predictions() if "error" not in each))


def _write_coco(path: str | Path, predictions: Predictions) -> None:
    """A name such as COCO's gives its number as the id, and any other is the id itself."""
    results = []
    for each in predictions:
        number = re.fullmatch(r"(?:.*/)?(?:COCO_[a-z]+\d{4}_)?(\d{12})\.jpg", each["input"])
        results.append({"image_id": int(number[1]) if number else each["input"], "caption": each["caption"]})
    write_text(locate(path), json.dumps(results) + "\n")


def _write_kaggle(path: str | Path, predictions: Predictions) -> None:
    with replacing(locate(path)) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["VideoId", "LabelConfidencePairs"])
        for each in predictions:
            pairs = " ".join(f"{label['id']} {label['score']:.6g}" for label in each["labels"][:KAGGLE_PAIRS])
            name = each["input"]  # A bare id must stay as it is, even if it starts with a hyphen.
            table.writerow([name if re.fullmatch(r"[\w-]+", name) else inert(name), pairs])
