"""What a search leaves for its user."""

import csv
import io
from pathlib import Path
from typing import Any

from gatepool import GatepoolError
from gatepool.config import to_yaml
from gatepool.files import inert, write_text
from gatepool_launch.tuning.ledger import Search
from gatepool_launch.tuning.table import leaderboard

LEADERBOARD, BEST_RECIPE, BEST_RUN = "leaderboard.csv", "best.yaml", "best"


def write_results(search: Search) -> dict[str, Any]:
    out, ranked = search.out, search.ranked()
    if not ranked:
        raise GatepoolError("the time ran out before any trial began: raise --hours")
    more = [{"run": trial.folder, "error": trial.error} for trial in ranked]
    write_text(out / LEADERBOARD, _csv([row | extra for row, extra in zip(leaderboard(search), more, strict=True)]))
    best = next((trial for trial in ranked if search.score(trial) is not None and not trial.pruned), None)
    if best is None:
        if failures := [trial.error for trial in ranked if trial.error]:
            raise GatepoolError(f"no trial gave a score; for one: {failures[0]}")
        raise GatepoolError("the time ran out before any trial was scored: raise --hours")

    write_text(out / BEST_RECIPE, to_yaml(search.trial_config(best), without={"out"}))
    if isinstance(out, Path):
        (out / BEST_RUN).unlink(missing_ok=True)
        (out / BEST_RUN).symlink_to(best.folder)
    return {
        "metric": search.metric,
        "best": search.summary(best) | {"recipe": str(out / BEST_RECIPE)},
        "trials": list(map(search.summary, ranked)),
        "leaderboard": str(out / LEADERBOARD),
    }


def _csv(rows: list[dict[str, Any]]) -> str:
    text = io.StringIO()
    lines = (rows[0], *(row.values() for row in rows))
    csv.writer(text).writerows([inert(value) if isinstance(value, str) else value for value in line] for line in lines)
    return text.getvalue()
