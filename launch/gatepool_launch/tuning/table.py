"""The leaderboard: as rows, and live on a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from gatepool_launch.tuning.ledger import Search

_LIVE_ROWS = 20


def leaderboard(search: Search) -> list[dict[str, Any]]:
    return [
        {
            "trial": trial.number,
            "status": trial.status,
            search.metric: search.score(trial),
            "rungs": len(trial.scores),
            "seconds": round(trial.seconds),
            **trial.params,
        }
        for trial in search.ranked()
    ]


def cell(value: object) -> str:
    return "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


@contextmanager
def live_table(search: Search) -> Iterator[Callable[[set[int]], None]]:
    """Call the result with the numbers of the running trials. A log file gets the log's lines and no table."""
    with Live(console=Console(stderr=True), transient=True, auto_refresh=False, redirect_stdout=False) as live:

        def show(running: set[int]) -> None:
            if not live.console.is_terminal:
                return
            rows = [row | {"status": "running"} if row["trial"] in running else row for row in leaderboard(search)]
            best = max(_LIVE_ROWS // 2, _LIVE_ROWS - len(running))
            columns = (Column(Text(name), overflow="fold") for name in rows[0])
            table = Table(*columns, box=None, caption=f"{len(running)} of {len(rows)} trials running")
            for row in [*rows[:best], *(row for row in rows[best:] if row["trial"] in running)][:_LIVE_ROWS]:
                table.add_row(*(Text(cell(value)) for value in row.values()))
            live.update(table, refresh=True)

        yield show
