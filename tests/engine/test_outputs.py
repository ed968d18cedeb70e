"""Regression, details, ensembles and Kaggle's CSV."""

import csv

import numpy as np
import pytest

import gatepool
from gatepool import GatepoolError
from gatepool_launch.cli import main
from tests.support import train_small, write_feature_tars

QUICK = {"train__steps": 150, "train__validate_every": 150, "model__width": 16}


def test_lmf_predicts_a_product_of_two_modalities_in_its_own_units(tmp_path, capfd):
    random, rows = np.random.default_rng(0), ["path;Price;age;split"]
    for number in range(300):
        a, b = random.uniform(-1, 1, (2, 1))
        np.savez(tmp_path / f"{number}.npz", a=a, b=b)
        rows.append(f"{number}.npz;{1000 + 50 * a[0] * b[0]};{a[0]};{'val' if number < 50 else 'train'}")
    (tmp_path / "t.csv").write_text("\n".join(rows))
    gatepool.pack(tmp_path / "t.csv", tmp_path / "data", targets=["price", "age"], workers=1)
    assert list(gatepool.inspect(tmp_path / "data")["modalities"]) == ["a", "b"]
    assert train_small(tmp_path / "data", tmp_path / "run", "lmf", **QUICK | {"train__batch": 50})["r2"] > 0.9

    np.savez(tmp_path / "new.npz", a=[0.8], b=[-0.8])
    (prediction,) = gatepool.predict(tmp_path / "run", tmp_path / "new.npz")
    assert prediction["values"]["price"] == pytest.approx(968, abs=8)
    assert main(["predict", str(tmp_path / "run"), str(tmp_path / "new.npz")]) == 0
    assert "values.price 9" in capfd.readouterr().out
    for recipe in ("gated-netvlad", "tmc"):
        with pytest.raises(GatepoolError, match="only classif"):
            train_small(tmp_path / "data", tmp_path / "other", recipe)

    (tmp_path / "t.csv").write_text("\n".join([rows[0], "0.npz;1,5;2;train"]))
    with pytest.raises(GatepoolError, match=r"line 2: .* such as 1\.5, not '1,5'"):
        gatepool.pack(tmp_path / "t.csv", tmp_path / "other", targets=["price", "age"])


def test_the_set_model_credits_the_modality_that_is_there(features, tmp_path):
    result = train_small(features, tmp_path, "deep-sets", train__metric="micro_f1", **QUICK)
    assert result["micro_f1"] == gatepool.evaluate(tmp_path)["micro_f1"] > 0.9
    shares = [each["importance"] for each in gatepool.predict(tmp_path, features / "val-000.tar")]
    assert shares[0] == {"audio": 0, "rgb": 1}
    assert np.mean([each["audio"] for each in shares]) == pytest.approx(result["importance.audio"])
    with pytest.raises(GatepoolError, match="exactly one label"):
        train_small(features, tmp_path / "other", "tmc")


def test_runs_on_different_modalities_are_averaged_and_written_for_kaggle(features, tmp_path):
    runs = [tmp_path / "rgb", tmp_path / "audio"]
    for run, recipe in zip(runs, ("gated-netvlad", "late-fusion"), strict=True):
        train_small(features, run, recipe, modalities=run.name, **QUICK)
    assert gatepool.evaluate(runs, kaggle=tmp_path / "val.csv")["gap"] > max(
        gatepool.evaluate(run)["gap"] for run in runs
    )

    np.savez(file := tmp_path / "x.npz", rgb=np.ones((2, 9), "f4"), audio=np.full((1, 5), 99, "u1"))
    first, second, both = (
        {c["id"]: c["score"] for c in gatepool.predict(r, file, top=6)[0]["labels"]} for r in (*runs, runs)
    )
    assert both == pytest.approx({number: (first[number] + second[number]) / 2 for number in range(6)})

    predictions = gatepool.predict(runs, features / "val-000.tar", top=6, kaggle=tmp_path / "again.csv")
    assert (tmp_path / "val.csv").read_text() == (tmp_path / "again.csv").read_text()
    header, (key, pairs), *_ = csv.reader((tmp_path / "val.csv").read_text().splitlines())
    assert (header, key) == (["VideoId", "LabelConfidencePairs"], "s1-0000")
    expected = [value for label in predictions[0]["labels"] for value in (label["id"], label["score"])]
    assert list(map(float, pairs.split())) == pytest.approx(expected, rel=1e-5)

    train_small(write_feature_tars(tmp_path / "few", train=9, val=3), tmp_path / "odd", input__sound__mels=32)
    (tmp_path / "odd" / "run.json").write_text((tmp_path / "odd" / "run.json").read_text().replace('"0"', '"zero"'))
    with pytest.raises(GatepoolError, match="differ in their classes"):
        gatepool.evaluate([runs[0], tmp_path / "odd"])
