import shutil

import numpy as np
import pytest

import gatepool
from gatepool import GatepoolError
from tests.support import feature_samples, on_ranks, train_small, write_tar, write_video


@pytest.fixture(scope="module")
def run(features, tmp_path_factory):
    train_small(features, folder := tmp_path_factory.mktemp("run"), train__steps=8)
    return folder


@pytest.fixture(scope="module")
def clip_run(packed_clips, tmp_path_factory):
    train_small(packed_clips, folder := tmp_path_factory.mktemp("run"), model__encoder_width=8)
    return folder


def evaluations(run):
    return [gatepool.evaluate(run, split="test", batch=size) for size in (1, 5, 128)]


@pytest.mark.parametrize("ranks", [2, 3])
def test_any_number_of_ranks_scores_an_odd_single_shard_alike(run, ranks):
    alone = evaluations(run)
    assert alone[0]["count"] == 37
    assert 0.3 < alone[0]["gap"] < 1
    assert alone[0] == pytest.approx(alone[2], abs=1e-6)
    assert on_ranks(ranks, evaluations, run) == [alone] * ranks


def test_an_unseen_label_is_a_miss_and_a_missing_one_is_left_out(run, tmp_path):
    samples = [{**sample, "labels.json": [40]} for sample in feature_samples(5)]
    with pytest.raises(GatepoolError, match="none of its classes"):
        gatepool.evaluate(run, data=write_tar(tmp_path / "other.tar", samples))
    samples[1]["labels.json"] = list(range(6))
    del samples[0]["labels.json"]
    scores = gatepool.evaluate(run, data=write_tar(tmp_path / "mixed.tar", samples))
    assert (scores["count"], scores["hit_at_1"], scores["perr"]) == (4, 0.25, 0.25)


def test_features_of_another_width_are_named(run, tmp_path):
    np.savez(tmp_path / "x.npz", rgb=np.ones((3, 4)))
    with pytest.raises(GatepoolError, match=r"'rgb' is float32 features of width 9, the data's .* width 4"):
        gatepool.predict(run, tmp_path / "x.npz")


def test_a_command_stored_in_a_run_is_not_executed(features, tmp_path):
    train_small(f"pipe:cat {features / 'train-000.tar'}", tmp_path)
    with pytest.raises(GatepoolError, match="only if you give it as --data"):
        gatepool.evaluate(tmp_path)


def test_a_raw_video_is_predicted_as_its_packed_sample_is(clip_run, clips, packed_clips, tmp_path):
    moved = shutil.copytree(clip_run, tmp_path / "moved")
    files = sorted(clips.parent.glob("val-*.mp4"))[:2]
    packed = {each["input"]: each["labels"] for each in gatepool.predict(moved, packed_clips, top=9)}
    raw = gatepool.predict(moved, [*files, files[0]], top=9)
    assert len(packed) == 27
    for path, prediction in zip([*files, files[0]], raw, strict=True):
        assert prediction["input"] == str(path)
        assert len(prediction["labels"]) == 9
        for found, expected in zip(prediction["labels"], packed[path.name], strict=True):
            assert found == pytest.approx(expected, abs=1e-5)


def test_a_video_in_a_dict_brings_its_sound_and_a_dataset_in_a_folder_is_passed_over(clip_run, clips):
    model, clip = gatepool.load(clip_run), min(clips.parent.glob("*.mp4"))
    assert model.predict({"video": clip})[0]["labels"] == model.predict(clip)[0]["labels"]
    assert sum(map(len, model.parts(clips.parents[1]))) == 27


def test_relative_paths_follow_a_change_of_directory(clip_run, clips, tmp_path, monkeypatch):
    model, videos = gatepool.load(clip_run), sorted(clips.parent.glob("*.mp4"))
    for own in (videos[:4], videos[4:8]):
        (folder := tmp_path / own[0].stem).mkdir()
        monkeypatch.chdir(folder)
        names = [shutil.copy(video, f"{number}.mp4") for number, video in enumerate(own)]
        assert [each["labels"] for each in model.predict(names)] == [each["labels"] for each in model.predict(own)]


def test_a_silent_video_is_predicted_and_a_useless_input_is_named(clip_run, tmp_path):
    (prediction,) = gatepool.predict(clip_run, write_video(tmp_path / "silent.mp4", frames=400))
    assert all(0 < label["score"] < 1 for label in prediction["labels"])
    np.save(tmp_path / "x.npy", np.ones(3))
    with pytest.raises(GatepoolError, match=r"x\.npy has none of what the model takes: audio, video"):
        gatepool.predict(clip_run, tmp_path / "x.npy")
    assert gatepool.predict(clip_run, tmp_path) == [prediction]
