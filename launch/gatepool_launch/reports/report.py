"""`gatepool report`."""

from pathlib import Path

import jinja2

from gatepool import GatepoolError
from gatepool.config.stored import model_file
from gatepool.files import printable, write_text
from gatepool.storage import locate, stamp
from gatepool_launch.reports.run import run_page
from gatepool_launch.reports.search import search_page
from gatepool_launch.tuning.ledger import SEARCH_FILE, Search
from gatepool_launch.tuning.table import cell


def report(
    folder: str | Path,
    out: str | Path | None = None,
    *,
    split: str | None = None,
    data: str | Path | None = None,
    subset: int | None = None,
) -> dict[str, str]:
    """Write `report.html` into a search or a run, which may still be going. A run is scored as by `evaluate`."""
    place = locate(folder)
    path = locate(out) if out else place / "report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise GatepoolError(f"{path}: a report is written to an .html file")
    if stamp(place / SEARCH_FILE):
        if split or data or subset:
            raise GatepoolError(f"--split, --data and --subset are for a run, such as {place / 'best'}")
        name, page = "search.html", search_page(Search.open(place))
    elif model_file(place):
        name, page = "run.html", run_page(folder, split, data, subset)
    else:
        raise GatepoolError(f"{folder} is neither a search nor a run")
    templates = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    templates.filters["cell"] = cell
    write_text(path, printable(templates.get_template(name).render(title=place.absolute().name, **page)))
    return {"report": str(path)}
