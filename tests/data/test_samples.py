"""Packing from Python and from Parquet."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

import gatepool
from gatepool import GatepoolError
from tests.support import loader_for, read_whole, write_video


def by_key(data, split="train"):
    loader = loader_for(data, split)
    batch, names = read_whole(loader), loader.schema.classes.names
    return {
        loader.split.index.key(row): (
            [names[label] for label in batch.labels[row].tolist() if label >= 0],
            {name: x.values[row, : x.lengths[row]].tolist() for name, x in batch.inputs.items() if x.lengths[row]},
        )
        for row in loader.split.rows
    }


def test_parquet_and_python_give_the_same_samples(tmp_path):
    rows = [
        {"key": "a.1", "labels": ["x", "y"], "mean": [1.0, 2.0], "frames": [[1, 2, 3], [4, 5, 6]], "split": "train"},
        {"key": "é 2", "labels": ["y"], "mean": [3.0, 4.0], "frames": None, "split": "train"},
        {"key": "c", "labels": None, "mean": [5.0, 6.0], "frames": [[7, 8, 9]], "split": "Validation"},
    ]
    pq.write_table(pa.Table.from_pylist([row | {"title": "unused"} for row in rows]), tmp_path / "t.parquet")
    gatepool.pack(tmp_path / "t.parquet", tmp_path / "parquet")
    gatepool.pack((row | {"mean": torch.tensor(row["mean"])} for row in rows), tmp_path / "python")
    expected = {
        "a.1": (["x", "y"], {"mean": [[1, 2]], "frames": [[1, 2, 3], [4, 5, 6]]}),
        "é 2": (["y"], {"mean": [[3, 4]]}),
    }
    assert by_key(tmp_path / "parquet") == by_key(tmp_path / "python") == expected
    assert "val: 1 samples have no label" in gatepool.inspect(tmp_path / "parquet")["problems"][0]


def test_a_sample_may_hold_pictures_and_files(tmp_path):
    video = write_video(tmp_path / "v.mkv", click=1)
    samples = [{"label": np.uint8(3), "poster": Image.new("L", (30, 20)), "trailer": video}]
    manifest = gatepool.pack(samples, tmp_path / "data")
    kinds = {name: modality.kind for name, modality in manifest.modalities.items()}
    assert kinds == {"poster": "pictures", "trailer_video": "pictures", "trailer_audio": "sound"}
    assert len(manifest.classes.names) == 4


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        ([], "no samples"),
        ([(np.ones(2), 1)], "sample 0 is a tuple"),
        ([{"label": 1}], "has no modality"),
        ([{"label": 0.5, "x": [1]}], "targets="),
        ([{"label": [0, 1, 0], "x": [1]}], "vector of flags"),
        ([{"label": 1, "x": [np.nan]}], "'train-0', x: .*NaN"),
        ([{"label": 1, "a.b": [1]}], "cannot name a modality"),
    ],
)
def test_bad_samples_are_named(samples, message, tmp_path):
    with pytest.raises(GatepoolError, match=message):
        gatepool.pack(samples, tmp_path / "data")
    assert not (tmp_path / "data").exists()
