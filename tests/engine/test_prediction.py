"""`predict` on many inputs, and into files."""

import csv
import json
import os
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gatepool
from gatepool import GatepoolError
from gatepool.engine.model import Model
from gatepool_launch.cli import main
from tests.support import SMALL, feature_samples, on_ranks, write_tar

NAMES = ["=cmd|' /C calc'!A0", "<b>café</b>", "a,b", "-1", "four", "five"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("named")
    samples = [each | {"labels.json": [NAMES[n] for n in each["labels.json"]]} for each in feature_samples(200)]
    settings = SMALL | {"train.steps": 40, "train.validate_every": 40, "eval_batch": 2}
    gatepool.train("gated-netvlad", settings, data=write_tar(folder / "all.tar", samples), out=folder / "run")
    return folder / "run"


@pytest.fixture
def files(tmp_path):
    (folder := tmp_path / "files").mkdir()
    for number, sample in enumerate(feature_samples(5, seed=3)):
        np.savez(folder / f"=take {number}.v2.npz", **{k[:-4]: v for k, v in sample.items() if k.endswith(".npy")})
    return folder


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_a_label_is_chosen_exactly_where_it_reaches_its_threshold(run):
    model = gatepool.load(run)
    predictions = model.predict(run.parent / "all.tar", top=6)
    assert {len(each["chosen"]) for each in predictions} >= {1, 2}
    for each, brief in zip(predictions, model.predict(run.parent / "all.tar", top=1), strict=True):
        passed = [one["label"] for one in each["labels"] if one["score"] >= model.thresholds[one["label"]]]
        assert each["chosen"] == brief["chosen"] == passed
    assert "chosen" not in gatepool.predict([run, run], run.parent / "all.tar")[0]


def test_a_folder_a_table_and_samples_in_memory_agree(run, files):
    paths = sorted(files.iterdir())
    (files.parent / "list.csv").write_text("Filename;Note\n" + "".join(f"FILES\\{path.name};x\n" for path in paths))
    given = [files, files.parent / "list.csv", *(dict(np.load(path)) for path in paths)]
    predictions = gatepool.load(run).predict(given)
    assert [each.pop("input") for each in predictions][::5] == [str(paths[0]), f"files/{paths[0].name}", "sample 3"]
    for one, *others in zip(predictions[:5], predictions[5:10], predictions[10:], strict=True):
        for other in others:
            assert [each["score"] for each in other["labels"]] == pytest.approx(
                [each["score"] for each in one["labels"]], abs=1e-6
            )


def test_csv_and_parquet_hold_the_predictions_and_no_formula(run, files, monkeypatch, capfd):
    monkeypatch.chdir(files)
    predictions = gatepool.predict(run, ".", top=6)
    for name in ("p.csv", "p.parquet"):
        assert main(["predict", str(run), ".", "--top", "6", "--out", f"../{name}", "--json"]) == 0
        assert json.loads(capfd.readouterr().out) == {"out": f"../{name}", "count": 5, "failed": 0}
    tables = rows_of(files.parent / "p.csv"), pq.read_table(files.parent / "p.parquet").to_pylist()
    for prediction, text, exact in zip(predictions, *tables, strict=True):
        assert (exact["input"], exact["chosen"]) == (prediction["input"], prediction["chosen"])
        for place, label in enumerate(prediction["labels"], 1):
            assert text[f"label_{place}"].removeprefix("'") == exact[f"label_{place}"] == label["label"]
            assert float(text[f"score_{place}"]) == exact[f"score_{place}"] == label["score"]
        assert not any(cell.startswith(tuple("=+-@")) for cell in text.values())
    assert sorted(path.name for path in files.parent.iterdir()) == ["files", "p.csv", "p.parquet"]


def written(run, data, out):
    return gatepool.write_predictions(run, data, out), gatepool.predict(run, data)


def test_two_ranks_finish_what_one_began(run, tmp_path, monkeypatch):
    data, score, calls = run.parent / "all.tar", Model.score, []
    whole = written(run, data, tmp_path / "whole.csv")

    def interrupted(*given):
        if len(calls) == 1:
            raise KeyboardInterrupt
        calls.append(given)
        return score(*given)

    with monkeypatch.context() as patch:
        patch.setattr(Model, "score", interrupted)
        with pytest.raises(KeyboardInterrupt):
            gatepool.write_predictions(run, data, tmp_path / "cut.csv")
    assert not (tmp_path / "cut.csv").exists()
    (kept,) = (tmp_path / ".cut.csv.parts").glob("[!.]*")
    kept.write_text(kept.read_text().replace("s0-0000", "kept"))
    for name in ("other", "fewer"):
        shutil.copytree(kept.parent, tmp_path / f".{name}.csv.parts")

    assert [each[1] for each in on_ranks(2, written, run, data, tmp_path / "cut.csv")] == [whole[1]] * 2
    assert (tmp_path / "cut.csv").read_text() == (tmp_path / "whole.csv").read_text().replace("s0-0000", "kept")
    gatepool.write_predictions(shutil.copytree(run, tmp_path / "another"), data, tmp_path / "other.csv")
    gatepool.write_predictions(run, data, tmp_path / "fewer.csv", top=1)
    assert rows_of(tmp_path / "other.csv")[0]["input"] == rows_of(tmp_path / "fewer.csv")[0]["input"] == "s0-0000"


def test_bad_inputs_stop_the_job_or_get_a_row_each(run, files, tmp_path):
    good = gatepool.predict(run, files)
    (files / "0 junk.npz").write_bytes(b"junk")
    np.savez(files / os.fsdecode(b"1 caf\xe9.npz"), other=np.ones(3))
    with pytest.raises(GatepoolError, match=r"junk\.npz: cannot be read.*1 more.*--skip-bad"):
        gatepool.write_predictions(run, files, tmp_path / "p.parquet")
    assert gatepool.write_predictions(run, files, tmp_path / "p.parquet", skip_bad=True)["failed"] == 2
    junk, useless, *rest = pq.read_table(tmp_path / "p.parquet").to_pylist()
    assert (junk["label_1"], useless["input"]) == (None, f"{files}/1 caf\\xe9.npz")
    assert "has none of what the model takes" in useless["error"]
    assert [(each["input"], each["error"]) for each in rest] == [(each["input"], None) for each in good]


def test_a_cut_archive_or_a_dead_link_costs_only_its_row(run, features, files):
    (files / "0.tar").write_bytes((features / "val-000.tar").read_bytes()[:2000])
    (files / "1.tfrecord").write_bytes(b"junk")
    with pytest.raises(GatepoolError, match=r"0\.tar.*1 more.*--skip-bad"):
        gatepool.predict(run, files)
    (files / "2.npz").symlink_to("gone")
    assert ["error" in each for each in gatepool.predict(run, files, skip_bad=True)] == [True] * 3 + [False] * 5


def test_an_array_of_another_shape_or_type_costs_only_its_row(run, files):
    np.savez(files / "wide.npz", rgb=np.ones((2, 10)))
    np.savez(files / "unquantised.npz", audio=np.full((2, 5), 200))
    *good, floats, wide = gatepool.predict(run, files, skip_bad=True)
    assert all("labels" in each for each in good)
    assert "is uint8 features of width 5, the data's float32" in floats["error"]
    assert "of width 10" in wide["error"]
    with pytest.raises(GatepoolError, match="unknown modality 'Audio'"):
        gatepool.predict(run, {"rgb": np.ones((2, 9)), "Audio": np.ones((2, 5), "u1")})


def test_a_table_that_starts_as_an_output_does_is_kept(run, files, tmp_path):
    text = f"input,path,label\n1,{next(files.glob('*.npz'))},green\n"
    (table := tmp_path / "own.csv").write_text(text)
    with pytest.raises(GatepoolError, match=r"has 'path'.*would be lost"):
        gatepool.write_predictions(run, table, table)
    assert table.read_text() == text


def test_only_an_earlier_output_is_replaced(run, files, tmp_path):
    pq.write_table(pa.table({"label": [1]}), tmp_path / "own.parquet")
    (tmp_path / "own.csv").write_text("path,label")
    for out, kaggle in (("own.parquet", None), ("p.csv", tmp_path / "own.csv")):
        with pytest.raises(GatepoolError, match="not an earlier output"):
            gatepool.write_predictions(run, files, tmp_path / out, kaggle=kaggle)
    for out in 2 * ["p.csv", "p.parquet"]:
        assert gatepool.write_predictions(run, files, tmp_path / out, top=1, kaggle=tmp_path / "k.csv")["count"] == 5
    assert list(rows_of(tmp_path / "p.csv")[0]) == ["input", "label_1", "score_1", "chosen"]
    assert len(rows_of(tmp_path / "k.csv")[0]["LabelConfidencePairs"].split()) == 12


def test_a_sample_that_is_found_corrupt_in_scoring_keeps_its_place(run, tmp_path):
    samples = list(feature_samples(3))
    samples[1]["rgb.npy"][0, 0] = np.nan
    _, second, third = gatepool.predict(run, write_tar(tmp_path / "x.tar", samples), skip_bad=True)
    assert (second["input"], third["input"]) == ("s0-0001", "s0-0002")
    assert "NaN" in second["error"]
    assert third["labels"][0] == pytest.approx(gatepool.predict(run, run.parent / "all.tar")[2]["labels"][0])


@pytest.mark.parametrize(
    ("out", "message"), [("list.csv", "not an earlier output"), ("p.xlsx", "a .csv or"), ("p.csv", "lost.npz: no such")]
)
def test_what_cannot_be_done_is_refused_at_once(run, out, message, tmp_path):
    (table := tmp_path / "list.csv").write_text("path\nlost.npz\n")
    with pytest.raises(GatepoolError, match=message):
        gatepool.write_predictions(run, table, tmp_path / out)
    assert ([*tmp_path.iterdir()], table.read_text()) == ([table], "path\nlost.npz\n")
