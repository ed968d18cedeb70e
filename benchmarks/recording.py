"""What the scripts share."""

import json
import statistics
import subprocess
import sys
from datetime import date
from pathlib import Path

from gatepool.bench.hardware import machine
from gatepool.parallel import local_device

RESULTS = Path(__file__).parent / "results"


def gatepool(*arguments: object) -> dict:
    command = [sys.executable, "-m", "gatepool_launch", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def record(file: str, name: str, result: dict) -> None:
    """Keep `result` under `name` in one of the results files, with the machine and the date."""
    print(name, json.dumps(result), flush=True)
    path = RESULTS / file
    results = json.loads(path.read_text()) if path.exists() else {}
    results[name] = result | {"machine": machine(local_device()), "date": str(date.today())}
    write_results(file, results)


def write_results(file: str, results: object) -> None:
    (RESULTS / file).write_text(json.dumps(results, indent=1) + "\n")


def over_seeds(scores: list[float]) -> dict:
    return {"top1": round(statistics.mean(scores), 4), "deviation": round(statistics.stdev(scores), 4), "seeds": scores}
