"""Predictions as the YouTube-8M challenge took them."""

import csv
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gatepool.errors import GatepoolError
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
            # A spreadsheet would run a name that starts like a formula. A bare id must stay as it is.
            is_formula = each["input"].startswith(tuple("=+-@\t\r")) and not re.fullmatch(r"[\w-]+", each["input"])
            table.writerow(["'" * is_formula + each["input"], pairs])
