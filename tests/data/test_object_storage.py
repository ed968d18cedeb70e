import shutil
from collections import deque
from itertools import cycle, islice

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils._pytree import tree_leaves

import gatepool
from gatepool import GatepoolError, storage
from gatepool.data.readers.fetching import coalesce
from gatepool.storage import locate, names_in, read_bytes
from tests.servers import web_server
from tests.support import feature_samples, image_bytes, loader_for, upload, write_tar, yt8m_record

SAMPLE_BYTES = 60 * (1024 + 128)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(storage, "_FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(storage, "_READ_SECONDS", 0.5)


@pytest.fixture
def served(tmp_path):
    """Two tars of 32 large samples."""
    random = np.random.default_rng(0)
    for shard in range(2):
        arrays = [[random.integers(256, size=(60, width), dtype="u1") for width in (1024, 128)] for _ in range(32)]
        samples = (
            {"__key__": f"{shard}-{n}", "rgb.npy": a, "audio.npy": b, "cls": n} for n, (a, b) in enumerate(arrays)
        )
        write_tar(tmp_path / f"train-{shard}.tar", samples)
    with web_server(tmp_path) as server:
        server.pattern = f"{server.url}/train-{{0..1}}.tar"
        yield server


def assert_same_batches(first, second, **config):
    expected, found = (loader_for(data, **config) for data in (first, second))
    for plan in [*islice(expected.plans(0, 0, 8, 8), 2), (expected.split.rows[:5], None)]:
        for ours, theirs in zip(*(tree_leaves(each.read(plan)) for each in (expected, found)), strict=True):
            assert ours is theirs is None or torch.equal(ours, theirs)


def test_packed_clips_read_the_same_from_s3_and_from_the_web(packed_clips, bucket):
    drawn = {"pictures": {"frames": 3}, "sound": {"seconds": 0.5}}
    assert_same_batches(packed_clips, upload(packed_clips, f"{bucket}/a set"), **drawn)
    with web_server(packed_clips.parent) as server:
        assert_same_batches(packed_clips, f"{server.url}/{packed_clips.name}", **drawn)


def test_other_peoples_tars_are_found_in_a_bucket_and_indexed_there(tmp_path, bucket):
    for number in range(3):
        write_tar(tmp_path / f"part-{number}.tar", feature_samples(10, number))
    upload(tmp_path, f"{bucket}/tars")
    for pattern, count in {"": 30, "/": 30, "/part-{0..1}.tar": 20, "/*-[12].tar": 20, "/part-2.tar": 10}.items():
        assert gatepool.inspect(f"{bucket}/tars{pattern}")["splits"] == {"train": count}
    assert ".gatepool" in names_in(locate(f"{bucket}/tars"))
    assert_same_batches(tmp_path, f"{bucket}/tars")
    with pytest.raises(GatepoolError, match=r"part-3\.tar: no such file"):
        gatepool.inspect(f"{bucket}/tars/part-{{0..3}}.tar")


def test_a_rank_downloads_its_share_in_one_request_a_sample_and_caches_it(served, tmp_path):
    loader = loader_for(served.pattern)
    share = list(islice(loader.plans(0, 4, 4, 16), 4))
    deque(map(loader.read, share), 0)
    assert 16 * SAMPLE_BYTES < sum(served.served) < sum(path.stat().st_size for path in tmp_path.glob("*.tar")) / 4
    assert len(served.served) <= 16
    served.served.clear()
    deque(map(loader.read, share), 0)
    assert served.served == []


def test_the_cache_is_bounded(served):
    loader = loader_for(served.pattern, cache_gb=10 * SAMPLE_BYTES / 1e9)
    for _ in range(2):
        served.served.clear()
        deque(loader.whole(loader.partition(1)), 0)
    assert 54 * SAMPLE_BYTES <= sum(served.served) < 58 * SAMPLE_BYTES


def test_refused_cut_short_and_late_answers_are_asked_for_again(served, tmp_path, impatient):
    served.faults = iter(["busy", "cut", None, "short", "silent", None, "busy"])
    assert_same_batches(tmp_path, served.pattern)
    assert next(served.faults, "spent") == "spent"


def test_a_failing_server_stops_the_reading_and_condemns_no_sample(served, impatient):
    loader = loader_for(served.pattern)
    served.faults = cycle(["short"])
    with pytest.raises(GatepoolError, match=r"train-0\.tar: got .* bytes .*tried 7 times"):
        loader.read((np.array([0]), None))
    served.ranges = False
    with pytest.raises(GatepoolError, match="must answer Range requests"):
        loader.read((np.array([0]), None))


def test_a_changed_shard_is_refused(packed_clips, bucket):
    upload(packed_clips, bucket)
    storage.copy(packed_clips / "gatepool.json", locate(bucket) / "train-000001.tar")
    with pytest.raises(GatepoolError, match=r"train-000001\.tar has .* bytes"):
        gatepool.inspect(bucket)


@given(st.sets(st.tuples(st.integers(0, 2), st.integers(0, 10**5), st.integers(0, 10**4)), max_size=30))
def test_requests_cover_every_range_and_little_else(extents):
    groups = coalesce(extents)
    assert sorted(extent for group in groups for extent in group) == sorted(extents)
    for group in groups:
        assert len({shard for shard, *_ in group}) == 1
        span = max(offset + size for _, offset, size in group) - group[0][1]
        assert span <= sum(size for *_, size in group) + 8192 * (len(group) - 1)


def test_pack_reads_a_table_and_its_media_from_a_store_and_writes_to_one(clips, tmp_path, bucket):
    source = shutil.copytree(clips.parent, tmp_path / "in" / "clips")
    (source / "train-000-red-low.mp4").rename(source / "é #1%.mp4")
    table = clips.read_text().replace("train-000-red-low", "é #1%").splitlines()
    (tmp_path / "in" / "t").mkdir()
    (tmp_path / "in" / "t" / "t.csv").write_text("\n".join([table[0], *(f"../clips/{row}" for row in table[1:])]))
    gatepool.pack(tmp_path / "in" / "t" / "t.csv", expected := tmp_path / "local", video="keep", workers=1)
    with web_server(tmp_path / "in") as server:
        for name, root in {"web": server.url, "s3": upload(tmp_path / "in", f"{bucket}/in")}.items():
            gatepool.pack(f"{root}/t/t.csv", out := locate(f"{bucket}/{name}"), video="keep", workers=1)
            assert names_in(out) == names_in(expected)
            for file in set(names_in(out)) - {".lock"}:
                assert read_bytes(out / file) == (expected / file).read_bytes()
    assert_same_batches(expected, out)


def test_pack_reads_class_folders_and_records_from_a_bucket(tmp_path, bucket):
    for name in ("folders/red/1.jpg", "folders/blue/[1].jpg", "records/train-0.tfrecord"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_bytes(
            image_bytes("red") if "jpg" in name else yt8m_record("a", [2], {"rgb": np.ones(4)})
        )
    upload(tmp_path, bucket)
    assert gatepool.pack(f"{bucket}/folders", tmp_path / "a").classes.names == ["blue", "red"]
    assert gatepool.pack(f"{bucket}/records", tmp_path / "b").modalities["rgb"].width == 4
    with pytest.raises(GatepoolError, match="neither empty nor a dataset"):
        gatepool.pack(f"{bucket}/records", f"{bucket}/folders")
