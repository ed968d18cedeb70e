"""Every kernel builds for the A100 and the H100 within their limits, with or without one here."""

import json
import os
import re
import subprocess
import sys

import pytest
from filelock import FileLock

# What any CUDA device gives a block without being asked for more.
SHARED_BYTES = 48 * 1024


@pytest.fixture(scope="module", params=[80, 90], ids=["sm_80", "sm_90"])
def report(request, tmp_path_factory):
    """Built once for all of pytest's workers."""
    base = tmp_path_factory.getbasetemp()
    path = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / f"sm_{request.param}.json"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            env = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
            env["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton"))
            command = [sys.executable, "-m", "tests.kernels.compile_kernels", str(request.param)]
            result = subprocess.run(command, cwd=request.config.rootpath, env=env, capture_output=True, text=True)
            assert result.returncode == 0, result.stderr
            path.write_text(result.stdout)
    return json.loads(path.read_text())


def test_every_kernel_is_built(report):
    assert {build["kernel"] for build in report["built"]} == set(report["defined"])


def test_nothing_spills(report):
    assert not [build for build in report["built"] if build["spilled"]]


def test_shared_memory_fits(report):
    assert not [build for build in report["built"] if build["shared"] > SHARED_BYTES]


def test_nothing_is_atomic(report):
    assert not [build for build in report["built"] if build["atomics"]]


def test_other_batch_sizes_and_lengths_compile_nothing(report):
    assert not report["rebuilt"]


def test_products_use_tensor_cores(report):
    products = [build for build in report["built"] if "from_factors" in build["kernel"]]
    assert all(build["tensor_cores"] for build in products)


def test_the_long_passes_load_ahead(report):
    """Triton drops its asynchronous copies without a word when it cannot prove that addresses are aligned."""
    passes = re.compile("moments|standardise|affine|assign|describe|unit_scales|from_factors")
    published = {"youtube", "picture norm", "wide projection", "expert gates"}
    builds = [build for build in report["built"] if build["workload"] in published and passes.search(build["kernel"])]
    assert builds
    assert not [build for build in builds if not build["prefetches"]]
