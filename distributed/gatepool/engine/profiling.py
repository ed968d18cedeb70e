from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import profiler

from gatepool.parallel import rank
from gatepool.storage import Location, replacing


@contextmanager
def tracing(run: Location, enabled: bool) -> Iterator[Callable[[], None]]:
    """Trace steps 6 to 10 for Perfetto or chrome://tracing. Call the result after each step."""
    if not enabled:
        yield lambda: None
        return
    path = run / "profile" / f"rank-{rank()}.json"

    def export(trace: profiler.profile) -> None:
        with replacing(path) as temporary:
            trace.export_chrome_trace(str(temporary))

    schedule = profiler.schedule(wait=3, warmup=2, active=5, repeat=1)
    with profiler.profile(schedule=schedule, on_trace_ready=export) as trace:
        yield trace.step
