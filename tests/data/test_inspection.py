import os

import numpy as np
import pytest

import gatepool
from gatepool import GatepoolError


def test_missing_files_duplicates_and_leaks_are_reported(tmp_path, caplog):
    for number in range(30):
        np.save(tmp_path / f"{number}.npy", [float(number)])
    for name in ("copy", "leak"):
        os.link(tmp_path / "3.npy", tmp_path / f"{name}.npy")
    rows = [f"{name}.npy,{'ab'[n % 2]},train" for n, name in enumerate([*range(30), 0, 1, "copy", "lost", 5, "gone"])]
    (tmp_path / "t.csv").write_text("\n".join(["path,label,split", *rows, "leak.npy,a,test"]))
    with pytest.raises(GatepoolError, match=r"lost\.npy: no such file, like 1 more above; --skip-bad"):
        gatepool.pack(tmp_path / "t.csv", tmp_path / "data")
    assert "gone.npy: no such file" in caplog.text

    gatepool.pack(tmp_path / "t.csv", tmp_path / "data", skip_bad=True, workers=1)
    problems = "\n".join(gatepool.inspect(tmp_path / "data")["problems"])
    assert all(f"left out: {tmp_path / name}.npy" in problems for name in ("lost", "gone"))
    assert "2 files are listed more than once, and were packed once: 0.npy, 1.npy" in problems
    assert "train: 1 samples are duplicates of others" in problems
    assert "1 samples of test are duplicates of samples in train, such as leak.npy" in problems
    assert "nearly all samples have one label, but 1 have more, such as 5.npy" in problems


def test_a_clean_dataset_has_no_problem(packed_clips):
    assert gatepool.inspect(packed_clips)["problems"] == []
