import statistics
import time
from collections.abc import Callable

import torch

from gatepool.parallel import gather_objects


def seconds_each(work: Callable[[], object], device: torch.device, budget: float = 2.0) -> float:
    """The median time of a call on the slowest rank, after a warm-up, from five rounds that take about `budget`."""

    def timed(calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if device.type == "cuda":
            torch.cuda.synchronize()
        # Ranks must agree on the number of calls, since `work` may hold collectives.
        return max(gather_objects((time.perf_counter() - start) / calls))

    timed(1)
    calls = max(1, min(1000, round(budget / 5 / timed(2))))
    return statistics.median(timed(calls) for _ in range(5))
