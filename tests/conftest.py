import logging
import os
import socket
import uuid

import pytest
import torch
from hypothesis import settings

if not torch.cuda.is_available():
    # Triton reads this as its kernels are imported.
    os.environ.setdefault("TRITON_INTERPRET", "1")

# Tests run side by side, and their models are too small to gain from threads.
os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)

_S3_SOCKET = socket.create_server(("127.0.0.1", 0))
# Before any worker starts, so that no S3 client asks a metadata server for keys, or uses the developer's own.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test"}
os.environ |= {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{_S3_SOCKET.getsockname()[1]}", "no_proxy": "127.0.0.1"}

os.environ["HF_HUB_OFFLINE"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture(autouse=True, scope="session")
def _private_cache(tmp_path_factory):
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def _s3():
    from tests.servers import s3_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    with s3_server(_S3_SOCKET):
        yield


@pytest.fixture
def bucket(_s3):
    """The URL of a new bucket."""
    from gatepool.storage import locate

    root = locate(f"s3://{uuid.uuid4().hex}")
    root.fs.mkdir(root.path)
    return str(root).rstrip("/")


@pytest.fixture
def hosts(tmp_path, monkeypatch):
    from tests.hosts import two_hosts

    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.delenv("GLOO_SOCKET_IFNAME", raising=False)  # Training in this process has set it to loopback.
    with two_hosts(tmp_path) as both:
        yield both


@pytest.fixture(scope="session")
def features(tmp_path_factory):
    """Stock WebDataset tars of two feature modalities, with an odd number of samples in every split."""
    from tests.support import write_feature_tars

    return write_feature_tars(tmp_path_factory.mktemp("features"), train=101, val=23, test=37)


@pytest.fixture(scope="session")
def clips(tmp_path_factory):
    """A table of short videos with sound."""
    from gatepool_launch.demo import render_clips

    return render_clips(tmp_path_factory.mktemp("clips") / "clips", {"train": 18, "val": 9})


@pytest.fixture(scope="session")
def packed_clips(clips):
    import gatepool

    gatepool.pack(clips, clips.parent.parent / "data", workers=1)
    return clips.parent.parent / "data"


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """A folder with a small model of each family."""
    from tests.pretrained import save_models

    return save_models(tmp_path_factory.mktemp("pretrained"))
