"""Charts as pictures to embed in a page."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.alpha": 0.25,
}


@dataclass
class Chart:
    title: str
    source: str = ""


@contextmanager
def drawing(charts: list[Chart], title: str, labels: Sequence[str], width: float = 4.4) -> Iterator[Axes]:
    """Adds to `charts` what is drawn in the block, with these labels along x and y."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure((width, 3.2), layout="constrained")
        axes = figure.add_subplot(xlabel=labels[0], ylabel=labels[1])
        yield axes
        figure.savefig(file := io.BytesIO(), format="svg", metadata={"Date": None})
    charts.append(Chart(title, data_url("image/svg+xml", file.getvalue())))


def data_url(kind: str, data: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"
