"""Short cuts that the `gatepool` program can take, and a library could not."""

import atexit
import gc
import sys
from typing import Any

_YOUNG_COLLECTIONS_PER_FULL = 1000


def collect_rarely() -> None:
    """Searching all of torch's objects for garbage, while it loads and again at exit, is a third of a short command."""
    gc.set_threshold(*gc.get_threshold()[:2], _YOUNG_COLLECTIONS_PER_FULL)
    atexit.register(gc.freeze)


def pack_quickly() -> None:
    """This halves the time of a small `pack`."""
    import pyarrow

    from gatepool import workers

    workers.may_fork = True
    # Arrow would import pandas to ask whether a list is a Series. If that fails once, it does not ask again.
    sys.meta_path.insert(0, _NoPandas)
    pyarrow.array([])
    sys.meta_path.remove(_NoPandas)


class _NoPandas:
    @staticmethod
    def find_spec(name: str, *_: Any, **__: Any) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name)
