"""A search's learning curves, and each parameter against the metric."""

from collections import Counter
from typing import Any

import numpy as np
from matplotlib.ticker import NullFormatter

from gatepool.config.space import Domain, domains
from gatepool_launch.reports.charts import Chart, drawing
from gatepool_launch.tuning.ledger import Search, Trial
from gatepool_launch.tuning.table import leaderboard

_NAMED_CURVES = 5
_MARKS = {"finished": ("C0", "o"), "unfinished": ("C1", "^"), "stopped": ("0.6", "x")}


def search_page(search: Search) -> dict[str, Any]:
    scored = [trial for trial in search.ranked() if search.score(trial) is not None]
    curves: list[Chart] = []
    parameters: list[Chart] = []
    if scored:
        _draw_curves(curves, search, scored)
        for key, domain in domains(search.config).items():
            _draw_parameter(parameters, search, scored, key, domain)

    counts = Counter(trial.status for trial in search.trials)
    summary = f"{len(search.trials)} trials: {', '.join(f'{count} {status}' for status, count in counts.items())}."
    if scored:
        summary += f" Trial {scored[0].number} leads, with validation {search.metric} {search.score(scored[0]):.4f}."
    rows = leaderboard(search)
    if counts["failed"]:
        rows = [row | {"error": trial.error} for row, trial in zip(rows, search.ranked(), strict=True)]
    sections = {"Learning curves": curves, "Parameters": parameters}
    return {"summary": summary, "sections": sections, "rows": rows}


def _draw_curves(charts: list[Chart], search: Search, scored: list[Trial]) -> None:
    with drawing(charts, "learning curves", ("samples seen", f"validation {search.metric}"), width=9) as axes:
        for place, trial in enumerate(scored):
            style: dict[str, Any] = {"color": "0.75", "zorder": 1}
            if place < _NAMED_CURVES:
                style = {"label": f"trial {trial.number}", "zorder": 2 + _NAMED_CURVES - place}
            axes.plot(search.rung_samples * np.arange(1, len(trial.scores) + 1), trial.scores, ".-", **style)
        axes.legend(frameon=False)


def _draw_parameter(charts: list[Chart], search: Search, scored: list[Trial], key: str, domain: Domain) -> None:
    with drawing(charts, f"{key} against {search.metric}", (key, f"best validation {search.metric}")) as axes:
        for status, (colour, marker) in _MARKS.items():
            if own := [trial for trial in scored if trial.status == status]:
                values = [trial.params[key] for trial in own]
                places = values if domain.is_range else list(map(domain.values.index, values))
                scores = [trial.metrics[search.metric] for trial in own]
                axes.scatter(places, scores, color=colour, marker=marker, label=status)
        if not domain.is_range:
            axes.set_xticks(range(len(domain.values)), list(map(str, domain.values)))
            axes.set_xlim(-0.5, len(domain.values) - 0.5)
        elif domain.is_log:
            axes.set_xscale("log")
            axes.set_xticks([float(f"{tick:.2g}") for tick in np.geomspace(domain.values[0], domain.values[1], 5)])
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter(NullFormatter())
        axes.legend(frameon=False, ncols=len(_MARKS), loc="lower center", bbox_to_anchor=(0.5, 1), handletextpad=0)
