import pytest

import gatepool
from gatepool import GatepoolError
from gatepool.data.dataset import Dataset
from tests.support import write_video


def write(root, files, videos):
    for name in [*files, *videos]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(files[name].encode()) if name in files else write_video(root / name, 3, codec="mpeg4")


def packed(source, out, **options):
    names = gatepool.pack(source, out, workers=1, **options).classes.names
    splits = map(Dataset(out).stored, ("train", "test"))
    return {
        s.index.key(n): (s.name, names[s.index.labels(s.rows)[n, 0]], s.index.groups[n]) for s in splits for n in s.rows
    }


def test_ucf101_takes_one_fold_and_groups_a_recordings_clips(tmp_path):
    clips = ["Yo/v_Yo_g01_c01.avi", "Yo/v_Yo_g01_c02.avi", "Ax/v_Ax_g02_c01.avi"]
    lists = {
        "trainlist01.txt": f"{clips[0]} 2\r\n{clips[1]} 2\r\n",
        "testlist01.txt": f"{clips[2]}\r\n",
        "trainlist02.txt": f"{clips[2]} 1\r\n",
        "testlist02.txt": f"{clips[0]}\r\n\r\n",
        "classInd.txt": "1 Ax\r\n2 Yo\r\n",
    }
    write(
        root := tmp_path / "ucf",
        {f"ucfTrainTestlist/{k}": v for k, v in lists.items()},
        [f"UCF-101/{c}" for c in clips],
    )
    first, second, third = map(packed(root, tmp_path / "one").get, clips)
    assert first == second
    assert (first[:2], third[:2]) == (("train", "Yo"), ("test", "Ax"))
    other = packed(root / "ucfTrainTestlist/trainlist02.txt", tmp_path / "two")
    assert {key: split for key, (split, *_) in other.items()} == {clips[2]: "train", clips[0]: "test"}


def test_hmdb51_leaves_out_what_is_marked_0(tmp_path):
    names = [f"Film_(1999)_#[x]_brush_hair_u_nm_np1_fr_goo_{n}.avi" for n in range(4)]
    lists = {
        "splits/brush_hair_test_split1.txt": "".join(f"{name} {n} \n" for name, n in zip(names, "1120", strict=True)),
        "splits/run_test_split1.txt": f"{names[0]} 1 \n",
    }
    write(tmp_path, lists, [*(f"videos/brush_hair/{name}" for name in names), f"videos/run/{names[0]}"])
    found = packed(tmp_path / "splits", tmp_path / "data", media=tmp_path / "videos")
    assert sorted(each[:2] for each in found.values()) == [
        ("test", "brush_hair"),
        *[("train", "brush_hair")] * 2,
        ("train", "run"),
    ]
    assert found[f"brush_hair/{names[0]}"] == found[f"brush_hair/{names[1]}"]
    (tmp_path / "splits/run_test_split1.txt").write_text(f"\n{names[0]} 3\n")
    with pytest.raises(GatepoolError, match="line 2: expected a file's name and 0, 1 or 2"):
        gatepool.pack(tmp_path / "splits", tmp_path / "other", media=tmp_path / "videos")
