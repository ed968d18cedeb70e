"""Distributed training for multimodal and video models. These functions are the command line's."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gatepool.errors import GatepoolError, Stopped

if TYPE_CHECKING:
    from gatepool.bench.run import benchmark
    from gatepool.data.inspection import inspect
    from gatepool.data.packing import pack
    from gatepool.doctor.run import diagnose
    from gatepool.engine.evaluation import evaluate
    from gatepool.engine.extraction import extract
    from gatepool.engine.prediction import predict
    from gatepool.engine.searching import search
    from gatepool.engine.training import train

__version__ = "0.1.0"
__all__ = [
    "GatepoolError",
    "Stopped",
    "benchmark",
    "diagnose",
    "evaluate",
    "extract",
    "inspect",
    "pack",
    "predict",
    "search",
    "train",
]

# Imported on first use, since torch, DALI and DeepSpeed take seconds to load.
_MODULES = {
    "benchmark": "bench.run",
    "diagnose": "doctor.run",
    "inspect": "data.inspection",
    "pack": "data.packing",
    "evaluate": "engine.evaluation",
    "extract": "engine.extraction",
    "predict": "engine.prediction",
    "search": "engine.searching",
    "train": "engine.training",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gatepool' has no attribute {name!r}")
    return getattr(import_module(f"gatepool.{_MODULES[name]}"), name)
