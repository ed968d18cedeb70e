import math

import psutil
import pytest

from gatepool.workers import in_parallel


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_error_ends_the_workers_though_jobs_are_waiting():
    before = set(psutil.Process().children())
    with pytest.raises(ValueError, match="negative"):
        list(in_parallel(math.factorial, [-1] + [200_000] * 50, "test", workers=2))
    left = set(psutil.Process().children()) - before
    assert not [child for child in left if "resource_tracker" not in " ".join(child.cmdline())]
