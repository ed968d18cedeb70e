import json

import numpy as np
import pytest
import torch
import webdataset
from hypothesis import given
from hypothesis import strategies as st

import gatepool
from gatepool import GatepoolError
from gatepool.data.dataset import Dataset
from gatepool.data.sources.yt8m import parse_example
from tests.support import image_bytes, loader_for, read_whole, real_data, write_video, yt8m_record


def write_folders(root, layout):
    for name, colour in layout.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(image_bytes(colour) if colour else b"not a picture")
    return root


def labels_by_key(data, split="train"):
    stored = Dataset(data).stored(split)
    names = stored.manifest.classes.names
    return {
        stored.index.key(row): [names[n] for n in ids if n >= 0]
        for row, ids in enumerate(stored.index.labels(stored.rows))
    }


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_videos_become_shards_that_stock_webdataset_reads(packed_clips):
    shards = [str(path) for path in sorted(packed_clips.glob("train-*.tar"))]
    samples = list(webdataset.WebDataset(shards, shardshuffle=False).decode("rgb8"))
    assert len(samples) == 18
    assert samples[0]["video.000000.jpg"].shape == (64, 64, 3)
    assert {"audio.wav", "labels.json"} < samples[0].keys()
    report = gatepool.inspect(packed_clips)
    assert (report["splits"], len(report["classes"]), report["problems"]) == ({"train": 18, "val": 9}, 9, [])


@pytest.mark.parametrize("video", ["h264", "keep"])
def test_compressed_video_gives_the_batches_that_frames_do(video, clips, packed_clips, tmp_path):
    gatepool.pack(clips, tmp_path, video=video, workers=1)
    expected, found = (next(loader_for(data).shuffled(0, 0, 18, 18)) for data in (packed_clips, tmp_path))
    assert torch.equal(found.inputs["audio"].values, expected.inputs["audio"].values)
    assert torch.equal(found.inputs["video"].lengths, expected.inputs["video"].lengths)
    assert (found.inputs["video"].values.float() - expected.inputs["video"].values).abs().mean() < 4


def test_the_number_of_workers_does_not_change_a_byte(clips, packed_clips, tmp_path):
    gatepool.pack(clips, tmp_path / "data", workers=2)
    assert contents(tmp_path / "data") == contents(packed_clips)


def test_class_folders_with_splits_and_awkward_names(tmp_path):
    names = [
        "train/red/a.v2 é%41.JPG",
        "train/red/deep/b.jpg",
        "train/blue/a.jpg",
        "Validation/blue/" + "c" * 150 + ".jpg",
    ]
    root = write_folders(tmp_path / "in", dict.fromkeys(names, "red") | {"train/red/._a.jpg": None})
    gatepool.pack(root, tmp_path / "data")
    assert labels_by_key(tmp_path / "data") == {name: [name.split("/")[1]] for name in names[:3]}
    assert labels_by_key(tmp_path / "data", "val") == {names[3]: ["blue"]}


@pytest.mark.parametrize(
    ("names", "splits", "classes"),
    [
        (["train/a/1", "train/b/1", "holdout/a/1", "unlabelled/1"], ["train", "holdout", "unlabelled"], ["a", "b"]),
        (["train/1", "car/1"], ["train"], ["car", "train"]),
    ],
)
def test_split_folders_are_told_from_class_folders(names, splits, classes, tmp_path):
    manifest = gatepool.pack(write_folders(tmp_path / "in", {f"{name}.jpg": "red" for name in names}), tmp_path / "out")
    assert (list(manifest.splits), manifest.classes.names) == (splits, classes)


def test_split_folders_inside_others_are_refused(tmp_path):
    root = write_folders(tmp_path / "in", {"videos/train/a/1.jpg": "red", "originals/1.jpg": "red"})
    with pytest.raises(GatepoolError, match="must be outermost"):
        gatepool.pack(root, tmp_path / "out")


def test_labels_stored_beside_features_are_no_input(tmp_path):
    np.savez(tmp_path / "a.npz", rgb=np.ones(3), Label=1)
    (tmp_path / "t.csv").write_text("path,tag\na.npz,x\n")
    assert list(gatepool.pack(tmp_path / "t.csv", tmp_path / "out", labels="tag").modalities) == ["rgb"]


def test_adding_a_split_keeps_the_ids_and_the_held_out_samples(tmp_path):
    write_folders(tmp_path / "a", {f"{name}/{n}.jpg": name for name in ("red", "green") for n in range(10)})
    write_folders(tmp_path / "b", {"blue/x.jpg": "blue", "red/y.jpg": "red"})
    gatepool.pack(tmp_path / "a", tmp_path / "data")
    before = Dataset(tmp_path / "data")
    gatepool.pack(tmp_path / "b", tmp_path / "data", split="test")
    after = Dataset(tmp_path / "data")
    assert after.manifest.classes.names == ["green", "red", "blue"]
    assert after.fingerprint() == before.fingerprint()
    assert (len(after.split("train")), len(after.split("dev"))) == (18, 2)
    assert "count as misses: blue" in gatepool.inspect(tmp_path / "data")["problems"][-1]
    with pytest.raises(GatepoolError, match="already has the split 'test'"):
        gatepool.pack(tmp_path / "b", tmp_path / "data", split="test")


def test_a_group_is_held_out_whole(tmp_path):
    write_folders(tmp_path, {f"{n}.jpg": "red" for n in range(40)})
    (tmp_path / "t.csv").write_text("path,label,group\n" + "".join(f"{n}.jpg,{n % 2},g{n // 4}\n" for n in range(40)))
    gatepool.pack(tmp_path / "t.csv", tmp_path / "data", workers=1)
    held = Dataset(tmp_path / "data").split("val")
    assert len(held) == 4
    assert len({int(held.index.key(row).removesuffix(".jpg")) // 4 for row in held.rows}) == 1


def test_a_bad_file_is_named_and_nothing_is_written(tmp_path):
    good = write_folders(tmp_path / "good", {"a/1.jpg": "red", "b/1.jpg": "blue"})
    bad = write_folders(tmp_path / "bad", {"a/2.jpg": "red", "b/broken.mp4": None})
    with pytest.raises(GatepoolError, match=r"broken\.mp4: cannot be read"):
        gatepool.pack(bad, tmp_path / "new" / "data")
    assert not (tmp_path / "new").exists()

    gatepool.pack(good, tmp_path / "data")
    before = contents(tmp_path / "data")
    with pytest.raises(GatepoolError, match=r"broken\.mp4"):
        gatepool.pack(bad, tmp_path / "data", split="test")
    assert contents(tmp_path / "data") == before

    gatepool.pack(bad, tmp_path / "data", split="test", skip_bad=True)
    report = gatepool.inspect(tmp_path / "data")
    assert report["splits"]["test"] == 1
    assert "broken.mp4" in report["problems"][0]


def test_a_dead_link_is_a_missing_file_and_a_loop_is_not_followed(tmp_path):
    root = write_folders(tmp_path / "files", {"a/1.jpg": "red", "b/1.jpg": "blue"})
    (root / "a/all").symlink_to(root)
    (root / "b/2.jpg").symlink_to("gone")
    with pytest.raises(GatepoolError, match=r"2\.jpg: no such file;"):
        gatepool.pack(root, tmp_path / "data")
    gatepool.pack(root, tmp_path / "data", skip_bad=True)
    assert labels_by_key(tmp_path / "data") == {"a/1.jpg": ["a"], "b/1.jpg": ["b"]}


def test_someone_elses_folder_is_not_written_into(tmp_path):
    root = write_folders(tmp_path, {"a/1.jpg": "red", "b/1.jpg": "blue"})
    with pytest.raises(GatepoolError, match="neither empty nor a dataset"):
        gatepool.pack(root, root / "a")


def test_a_silent_video_lacks_the_sound_modality(tmp_path):
    write_video(tmp_path / "silent.mp4")
    write_video(tmp_path / "loud.mkv", click=1)
    (tmp_path / "t.tsv").write_text("path\tlabel\nsilent.mp4\ta\nloud.mkv\tb\n")
    gatepool.pack(tmp_path / "t.tsv", tmp_path / "data", fps=2)
    modalities = gatepool.inspect(tmp_path / "data")["modalities"]
    assert (modalities["video"]["samples"], modalities["audio"]["samples"]) == (2, 1)
    assert modalities["video"]["frames"] == [6, 6, 6]


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.array([[1.0, np.nan]]), "NaN"),
        (np.zeros((2, 3)), "width 3, but elsewhere .* width 2|width 2, but elsewhere .* width 3"),
        (np.array([{"pickled": 1}]), "not object"),
    ],
)
def test_bad_arrays_are_named(array, message, tmp_path):
    np.save(tmp_path / "a.npy", np.ones((4, 2)))
    np.save(tmp_path / "b.npy", array)
    (tmp_path / "t.csv").write_text("path,label\na.npy,x\nb.npy,y\n")
    with pytest.raises(GatepoolError, match=message):
        gatepool.pack(tmp_path / "t.csv", tmp_path / "data")


@given(st.integers(0, 2**32), st.sets(st.integers(0, 5000), max_size=5), st.sampled_from(["id", "video_id"]))
def test_records_parse_to_what_was_encoded(seed, labels, id_key):
    random = np.random.default_rng(seed)
    mean, frames = (
        random.normal(size=7).astype("f4"),
        random.integers(256, size=(random.integers(1, 200), 5), dtype="u1"),
    )
    sample = parse_example(yt8m_record("ab.c", labels, {"rgb": mean}, {"audio": frames}, id_key)[12:-4])
    assert (sample["__key__"], sample["labels.json"]) == ("ab.c", sorted(labels))
    assert np.array_equal(sample["rgb.npy"], mean)
    assert np.array_equal(sample["audio.npy"], frames)


def test_frame_level_records_reach_the_batch_as_bytes(tmp_path):
    frames = {f"v{n}": np.random.default_rng(n).integers(256, size=(n + 1, 8), dtype="u1") for n in range(5)}
    records = [yt8m_record(key, [3, 40], frames={"rgb": rows}) for key, rows in frames.items()]
    (tmp_path / "validateAb.tfrecord").write_bytes(b"".join(records))
    gatepool.pack(tmp_path / "validateAb.tfrecord", tmp_path / "data")
    loader = loader_for(tmp_path / "data", "val")
    batch = read_whole(loader)
    assert batch.labels.tolist() == [[3, 40]] * 5
    for row, length in enumerate(batch.inputs["rgb"].lengths):
        assert np.array_equal(batch.inputs["rgb"].values[row, :length], frames[loader.split.index.key(row)])


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda r: r[:-9], "cut short"), (lambda r: r[:30] + b"\xff" + r[31:], "checksum"), (lambda r: b"", "no records")],
)
def test_damaged_records_are_named(damage, message, tmp_path):
    (tmp_path / "x.tfrecord").write_bytes(damage(yt8m_record("a", [1], {"rgb": np.ones(4)})))
    with pytest.raises(GatepoolError, match=rf"x\.tfrecord.*{message}"):
        gatepool.pack(tmp_path / "x.tfrecord", tmp_path / "data")


def test_real_records(tmp_path):
    source = real_data("yt8m")
    record = min((source / "test").iterdir())
    gatepool.pack(record, tmp_path / "data", split="train", classes=source / "label_names_2018.csv", workers=1)
    report = gatepool.inspect(tmp_path / "data")
    assert (len(report["classes"]), report["classes"][1]) == (3862, "Video game")
    assert {name: each["width"] for name, each in report["modalities"].items()} == {"rgb": 1024, "audio": 128}


def test_a_newer_format_and_a_cut_shard_are_refused_by_name(tmp_path):
    gatepool.pack(write_folders(tmp_path / "in", {"a/1.jpg": "red", "b/1.jpg": "blue"}), data := tmp_path / "data")
    (data / "train-000000.tar").write_bytes(b"cut")
    with pytest.raises(GatepoolError, match=r"train-000000\.tar has 3 bytes"):
        gatepool.inspect(data)
    (data / "gatepool.json").write_text(json.dumps({"format": 99}))
    with pytest.raises(GatepoolError, match="format 99"):
        gatepool.inspect(data)
