import gzip
import shlex

import numpy as np
import pytest

import gatepool
from gatepool import GatepoolError
from gatepool.data.dataset import Dataset
from tests.support import feature_samples, image_bytes, loader_for, read_whole, write_tar, write_video


def test_tars_are_found_by_folder_pattern_or_command(tmp_path):
    for number in range(3):
        write_tar(tmp_path / f"part-{number}.tar", feature_samples(10, number))
    (tmp_path / "val").mkdir()
    (tmp_path / "val" / "a.tgz").write_bytes(gzip.compress((tmp_path / "part-0.tar").read_bytes()))

    def splits(data):
        return gatepool.inspect(data)["splits"]

    assert splits(tmp_path) == {"train": 30, "val": 10}
    assert splits(tmp_path / "part-{0..1}.tar") == {"train": 20}
    assert splits(tmp_path / "part-*.tar") == {"train": 30}
    assert splits(f"pipe:cat {shlex.quote(str(tmp_path))}/part-{{1,2}}.tar") == {"train": 20}
    assert "10 samples of val share a key or group with train" in gatepool.inspect(tmp_path)["problems"][0]


def test_a_tar_of_no_known_split_does_not_join_train(tmp_path):
    for seed, name in enumerate(["train-0", "holdout-0"]):
        write_tar(tmp_path / f"{name}.tar", feature_samples(4, seed))
    with pytest.raises(GatepoolError, match=r"holdout-0\.tar names no split"):
        Dataset(tmp_path)


def test_withheld_labels_and_label_arrays(tmp_path):
    for name, label in {"train": 1, "test": -1}.items():
        write_tar(tmp_path / f"{name}.tar", [{"__key__": name, "npy": np.ones(2), "y.npy": np.ones(1), "cls": label}])
    report = gatepool.inspect(tmp_path)
    assert (list(report["modalities"]), report["unused_fields"]) == (["features"], ["y.npy"])
    assert "test: 1 samples have no label" in report["problems"][0]


def test_the_index_is_built_once_and_again_when_a_tar_changes(tmp_path):
    path = write_tar(tmp_path / "a.tar", feature_samples(4))
    before = path.read_bytes()
    assert Dataset(path).folder == Dataset(path).folder
    assert path.read_bytes() == before
    write_tar(path, feature_samples(40))
    assert gatepool.inspect(path)["splits"] == {"train": 40}


def test_arrays_in_any_layout_read_alike(tmp_path):
    array = np.arange(12.0).reshape(4, 3)
    forms = [array.astype(dtype) for dtype in ("f2", "f4", "f8", ">f4", "i8")] + [np.asfortranarray(array, "f4")]
    write_tar(tmp_path / "a.tar", ({"__key__": f"d/{n}", "npy": form, "cls": n} for n, form in enumerate(forms)))
    batch = read_whole(loader_for(tmp_path))
    assert np.array_equal(batch.inputs["features"].values, [array] * 6)
    assert batch.labels.flatten().tolist() == list(range(6))


def test_images_numbered_frames_and_videos_are_pictures(tmp_path):
    video = write_video(tmp_path / "v.mkv", click=1).read_bytes()
    frames = {f"frame_{n}.png": image_bytes((20 * n,) * 3, kind="PNG") for n in range(11)}
    sample = {"__key__": "a", "jpg": image_bytes("red"), "mkv": video, **frames, "labels.json": ["x"], "pyd": b"?"}
    write_tar(tmp_path / "a.tar", [sample])
    inputs = read_whole(loader_for(tmp_path)).inputs
    assert {name: int(each.lengths) for name, each in inputs.items()} == {
        "audio": 298,
        "frame": 11,
        "image": 1,
        "video": 12,
    }
    assert inputs["frame"].values[0, :, 0, 0, 0].tolist() == [20 * n for n in range(11)]
    assert gatepool.inspect(tmp_path)["unused_fields"] == ["pyd"]


@pytest.mark.parametrize("keep", [0, 700, 2048, 5000])
def test_a_cut_tar_is_refused(keep, tmp_path):
    path = write_tar(tmp_path / "a.tar", feature_samples(9))
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(GatepoolError, match=r"a\.tar"):
        Dataset(path)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"npy": np.zeros((2, 3, 4)), "cls": 0}, r"sample 'k', npy.*\[frames, width\]"),
        ({"npy": np.zeros(2), "labels.json": {"a": 1}}, "sample 'k', labels.json"),
        ({"npy": np.zeros(2), "labels.json": [0, 1, 0]}, "vector of flags"),
        ({"pth": b"pickle", "cls": 0}, "only fields named pth"),
    ],
)
def test_a_bad_sample_is_named(fields, message, tmp_path):
    with pytest.raises(GatepoolError, match=message):
        Dataset(write_tar(tmp_path / "a.tar", [{"__key__": "k", **fields}]))
