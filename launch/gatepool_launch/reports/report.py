"""The page of a search or of a run."""

import json
from pathlib import Path
from typing import Any

import jinja2

from gatepool import GatepoolError
from gatepool.engine.run import METRICS_FILE, RUN_FILE, Run
from gatepool.files import read_text, write_text
from gatepool.storage import Location, locate, stamp
from gatepool_launch.reports.charts import Chart, drawing
from gatepool_launch.reports.search import search_page
from gatepool_launch.tuning.ledger import SEARCH_FILE, Search
from gatepool_launch.tuning.table import cell

_TEMPLATE = Path(__file__).with_name("page.html")
_TRAINING_CURVES = {
    "loss": "loss",
    "lr": "learning rate",
    "samples_per_s": "samples a second",
    "data_wait": "data wait",
}


def report(folder: str | Path, out: str | Path | None = None) -> dict[str, str]:
    """Write `report.html` into a search or a run, which may still be going."""
    place = locate(folder)
    if stamp(place / SEARCH_FILE):
        page = search_page(Search.open(place))
    elif stamp(place / RUN_FILE):
        page = _run_page(place)
    else:
        raise GatepoolError(f"{folder} is neither a search nor a run")
    path = locate(out) if out else place / "report.html"
    template = jinja2.Template(read_text(_TEMPLATE), autoescape=True)
    write_text(path, template.render(title=place.absolute().name, cell=cell, **page))
    return {"report": str(path)}


def _run_page(folder: Location) -> dict[str, Any]:
    schema = Run.open(folder).data_schema
    *lines, _ = read_text(folder / METRICS_FILE).split("\n")  # A line is whole once it has its end.
    records = list(map(json.loads, lines))
    training, validation = ([each for each in records if each["split"] == split] for split in ("train", "val"))
    rows = [{name: value for name, value in each.items() if name not in ("split", "time")} for each in validation]
    metrics = {name: name for row in rows for name in row if name not in ("step", "count", "corrupt")}

    sections: dict[str, list[Chart]] = {"Training": [], "Validation": []}
    for charts, own, curves in zip(sections.values(), (training, validation), (_TRAINING_CURVES, metrics), strict=True):
        for name, label in curves.items():
            with drawing(charts, label, ("step", label)) as axes:
                axes.plot(
                    [each["step"] for each in own], [each.get(name) for each in own], ".-" if len(own) < 50 else "-"
                )
    summary = f"{schema.samples:,} samples of {', '.join(schema.modalities)}"
    summary += ", with captions." if schema.captions else f", in {len(schema.classes.names):,} classes."
    return {"summary": summary, "sections": sections, "table_heading": "Validations", "rows": rows}
