"""`gatepool launch` from Python."""

import json
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from gatepool import GatepoolError
from gatepool_launch.launchers.processes import start


def launch(place: str, command: Sequence[object], **options: Any) -> dict[str, Any]:
    """Run a gatepool command on many processes, and return its result, or the job that was queued.

    launch("local", ["train", "gated-netvlad", "data=data", "out=run"], procs=4)

    The options are the launcher's. True stands for a flag, and a list for an option that is repeated.
    """
    flags = [
        f"--{name.replace('_', '-')}" + ("" if each is True else f"={each}")
        for name, value in options.items()
        for each in (value if isinstance(value, list) else [value])
        if each is not None and each is not False
    ]
    words = [sys.executable, "-m", "gatepool_launch", "launch", place, "--json", *flags, "--", *map(str, command)]
    with start(words, stdout=subprocess.PIPE) as launcher:
        printed, _ = launcher.communicate()
    if launcher.returncode:
        raise GatepoolError(f"launch {place} ended with status {launcher.returncode}; the cause is on stderr")
    result: dict[str, Any] = json.loads(printed)
    return result
