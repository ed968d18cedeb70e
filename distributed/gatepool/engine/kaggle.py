"""Predictions as the YouTube-8M challenge took them."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gatepool.errors import GatepoolError
from gatepool.files import inert
from gatepool.storage import locate, replacing

PAIRS = 20


def write_kaggle(path: str | Path, predictions: Iterable[dict[str, Any]]) -> None:
    with replacing(locate(path)) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, lineterminator="\n")
        table.writerow(["VideoId", "LabelConfidencePairs"])
        for each in predictions:
            if "labels" not in each:
                raise GatepoolError("Kaggle's CSV holds classes, which this model does not predict")
            pairs = " ".join(f"{label['id']} {label['score']:.6g}" for label in each["labels"][:PAIRS])
            name = each["input"]  # A bare id must stay as it is, even if it starts with a hyphen.
            table.writerow([name if re.fullmatch(r"[\w-]+", name) else inert(name), pairs])
