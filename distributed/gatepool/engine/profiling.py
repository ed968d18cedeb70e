from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from torch import profiler

from gatepool.parallel import rank


@contextmanager
def tracing(run: Path, enabled: bool) -> Iterator[Callable[[], None]]:
    """Trace steps 6 to 10 for Perfetto or chrome://tracing. Call the result after each step."""
    if not enabled:
        yield lambda: None
        return
    path = run / "profile" / f"rank-{rank()}.json"

    def export(trace: profiler.profile) -> None:
        path.parent.mkdir(exist_ok=True)
        trace.export_chrome_trace(str(path))

    schedule = profiler.schedule(wait=3, warmup=2, active=5, repeat=1)
    with profiler.profile(schedule=schedule, on_trace_ready=export) as trace:
        yield trace.step
