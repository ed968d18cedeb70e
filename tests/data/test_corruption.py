import os
from functools import partial
from itertools import islice

import numpy as np
import pytest
import torch

import gatepool
from gatepool import GatepoolError
from gatepool.data.media.isolation import start_decoding
from gatepool.errors import DamagedError
from tests.support import (
    DEVICE,
    feature_samples,
    image_bytes,
    loader_for,
    logged,
    on_ranks,
    train_small,
    write_tar,
    write_video,
)


def with_faults(count, faults, seed=0):
    """Sample n is NaN if n is even, and no array at all if it is odd."""
    for number, sample in enumerate(feature_samples(count, seed)):
        broken = b"junk" if number % 2 else sample["rgb.npy"] * np.nan
        yield sample | {"rgb.npy": broken} if number in faults else sample


def train_past_faults(data, out):
    return train_small(data, out, train__steps=15, train__sync_norm=True)


def test_corrupt_samples_are_skipped_alike_on_any_number_of_ranks(tmp_path, caplog):
    write_tar(tmp_path / "train.tar", with_faults(90, {4, 7, 50}))
    write_tar(tmp_path / "val.tar", with_faults(41, {2, 3}, seed=1))
    alone = train_past_faults(tmp_path, tmp_path / "one")
    assert (alone["corrupt_in_training"], alone["count"], alone["corrupt"]) == (6, 39, 2)
    assert caplog.text.count("sample 's0-0004': rgb holds NaN") == 1
    assert "sample 's0-0007', rgb.npy: cannot be read" in caplog.text
    assert "sample 's1-0002'" in caplog.text
    assert not any(logged(tmp_path / "one", "skipped"))

    assert on_ranks(2, train_past_faults, tmp_path, tmp_path / "two")[1]["corrupt_in_training"] == 6
    assert logged(tmp_path / "two", "loss") == pytest.approx(logged(tmp_path / "one", "loss"), rel=1e-4)
    assert "corrupt: " in gatepool.inspect(tmp_path)["problems"][0]
    with pytest.raises(GatepoolError, match=r"sample 's1-0002'.*like 1 more"):
        gatepool.predict(tmp_path / "one", tmp_path / "val.tar")


@pytest.mark.parametrize(
    ("training", "validation", "message"),
    [
        (range(0, 16, 2), (), r"\d of 90 samples are corrupt, past max_corrupt=0.05; for one: .*train\.tar"),
        ((), (2, 3, 4), r"3 of 41 samples are corrupt.*val\.tar"),
        (range(0, 90, 2), (), "corrupt"),
        (range(90), (), "corrupt"),
    ],
)
def test_too_many_stop_the_run(training, validation, message, tmp_path):
    write_tar(tmp_path / "train.tar", with_faults(90, training))
    write_tar(tmp_path / "val.tar", with_faults(41, validation, seed=1))
    with pytest.raises(GatepoolError, match=message):
        train_past_faults(tmp_path, tmp_path / "run")


def test_damaged_pictures_are_left_out_or_stood_in_for(tmp_path):
    samples = [{"__key__": f"k{n}", "jpg": b"junk" if n in (3, 4) else image_bytes("red"), "cls": n} for n in range(7)]
    loader = loader_for(write_tar(tmp_path / "a.tar", samples), device=DEVICE)
    (read,) = loader.whole([loader.split.rows])
    assert read.batch.labels.flatten().tolist() == read.rows.tolist() == [0, 1, 2, 5, 6]
    assert read.faults == [f"{tmp_path / 'a.tar'}, sample 'k{n}': damaged picture" for n in (3, 4)]
    assert [each.batch is None for each in loader.whole(loader.partition(1))] == [n in (3, 4) for n in range(7)]

    faults = []
    for batch in islice(loader.shuffled(0, 0, 7, 7, faults), 3):
        assert set(batch.labels.flatten().tolist()) == {0, 1, 2, 5, 6}
        assert (batch.inputs["image"].values[..., 0] > 240).all()
    assert len(faults) == 6


def test_what_is_damaged_after_indexing_is_found_in_reading(tmp_path):
    video = write_video(tmp_path / "v.mp4").read_bytes()
    path = write_tar(
        tmp_path / "a.tar", ({"__key__": f"k{n}", "mp4": video, "npy": np.ones(3), "cls": n} for n in range(4))
    )
    loader = loader_for(path)
    with path.open("r+b") as file:
        file.seek(loader.split.index.locations("video").extent(1)[0])
        file.write(bytes(len(video)))
        file.truncate(loader.split.index.locations("features").extent(3)[0])
    (read,) = loader.whole([loader.split.rows])
    assert torch.equal(read.batch.labels.flatten(), torch.tensor([0, 2]))
    assert "'k3': the shard is cut short" in read.faults[0]
    assert "'k1': the video: cannot be read" in read.faults[1]


def test_a_decoder_that_crashes_condemns_only_its_own_clip():
    before, crashing, after = map(start_decoding, [partial(int, 1), partial(os._exit, 1), partial(int, 2)])
    with pytest.raises(DamagedError, match="crashes the decoder"):
        crashing()
    assert (before(), after(), start_decoding(partial(int, 3))()) == (1, 2, 3)
