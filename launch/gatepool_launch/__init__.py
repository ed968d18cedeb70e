"""The command line, the launchers, searches and reports."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gatepool_launch.reports.report import report
    from gatepool_launch.tuning.search import tune

__all__ = ["report", "tune"]

_MODULES = {"report": "reports.report", "tune": "tuning.search"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gatepool_launch' has no attribute {name!r}")
    return getattr(import_module(f"gatepool_launch.{_MODULES[name]}"), name)
