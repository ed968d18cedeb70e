import itertools

import numpy as np
import pytest
import torch

import gatepool
from benchmarks.shift import samples
from gatepool import GatepoolError
from gatepool.batch import Frames
from gatepool.engine.run import Run
from gatepool.models.transfer.discrepancies import coral, joint_mmd
from tests.models.support import stored, task_for
from tests.support import assert_same_run, last_checkpoint, logged, on_ranks, stopping_after


def test_coral_is_the_distance_between_covariances():
    real, generated = torch.randn(2, 7, 11, dtype=torch.float64)
    expected = (real[1:].T.cov() - generated[1:].T.cov()).square().sum() / (4 * 11**2)
    torch.testing.assert_close(coral(real, generated, (torch.arange(7) > 0).double()), expected)


def test_the_joint_mmd_multiplies_its_two_kernels():
    features, probabilities = torch.randn(7, 5).double(), torch.randn(7, 3).double().softmax(1)
    bandwidth = torch.pdist(features).square().mean()

    def kernel(pairs):
        return np.mean(
            [
                sum(
                    (-(features[i] - features[j]).square().sum() / (2.0**power * bandwidth)).exp()
                    for power in range(-2, 3)
                )
                * (-(probabilities[i] - probabilities[j]).square().sum() / 1.68).exp()
                for i, j in pairs
            ]
        )

    source, target = range(3), range(3, 7)
    within = kernel(itertools.permutations(source, 2)) + kernel(itertools.permutations(target, 2))
    assert float(joint_mmd(features, probabilities, 3)) == pytest.approx(
        within - 2 * kernel(itertools.product(source, target))
    )


def test_a_video_is_the_mean_of_its_clips_and_an_image_has_none():
    model = task_for("higan", {"video": stored(5)}, source="images", model__width=6, model__hidden=8).model.eval()
    values = torch.randn(3, 11, 5)
    video, short, image = (torch.nn.functional.layer_norm(x[:n], (5,)) for x, n in zip(values, (9, 2, 1), strict=True))

    def mapped(*clips):
        return torch.stack(
            [model.high.generator(torch.cat([x.mean(0), x.diff(dim=0).abs().mean(0)])) for x in clips]
        ).mean(0)

    expected = model.classifier(torch.stack([mapped(video[:4], video[4:]), mapped(short), model.bottleneck(image[0])]))
    torch.testing.assert_close(model({"video": Frames(values, torch.tensor([9, 2, 1]))}).logits, expected)


@pytest.fixture(scope="module")
def domains(tmp_path_factory):
    folder, videos = tmp_path_factory.mktemp("domains"), list(samples("video", {"train": 80, "val": 8, "test": 40}, 1))
    gatepool.pack(samples("image", {"train": 120}), folder / "images", workers=1)
    gatepool.pack(videos, folder / "videos", fps=12, workers=1)
    labels = np.random.default_rng(0).permutation([each["label"] for each in videos])
    gatepool.pack(
        [each | {"label": label} for each, label in zip(videos, labels, strict=True)], folder / "shuffled", workers=1
    )
    own = [each | {"clips": np.tanh(each["video"][::5, :9]), "label": None, "sound": [0.0]} for each in videos]
    gatepool.pack(own, folder / "own clips", workers=1)
    return folder


def train(recipe, domains, out, steps, data="videos", model=(), **changes):
    stages = {
        f"stages.{number}.{key}": value
        for number, n in enumerate(steps)
        for key, value in (("steps", n), ("validate_every", -(-n // 2)))
    }
    settings = {
        "model": {"width": 32, "hidden": 32, **dict(model)},
        "train": {"lr": 3e-3, "log_every": 1, "precision": "fp32"} | changes,
    }
    return gatepool.train(recipe, settings | stages, data=domains / data, source=domains / "images", out=out)


def test_higan_and_jan_beat_the_source_alone(domains, tmp_path):
    scores = {}
    for recipe, steps in {"source-only": [150], "jan": [150], "higan": [150, 300, 300, 10]}.items():
        train(recipe, domains, tmp_path / recipe, steps, model={"hidden": 128})
        scores[recipe] = gatepool.evaluate(tmp_path / recipe, split="test")["top1"]
    assert min(scores["jan"], scores["higan"]) > scores["source-only"] + 0.2, scores


def test_shuffled_video_labels_change_nothing_and_any_stage_resumes(domains, tmp_path):
    train("higan", domains, tmp_path / "true", [4] * 4)
    for steps in (3, 4, 4, 4):
        with pytest.raises(gatepool.Stopped), stopping_after(steps):
            train("higan", domains, tmp_path / "shuffled", [4] * 4, "shuffled")
    train("higan", domains, tmp_path / "shuffled", [4] * 4, "shuffled")
    assert Run.open(tmp_path / "true").data_schema.media.fps == 12
    assert_same_run(tmp_path / "true", tmp_path / "shuffled")
    assert gatepool.predict(tmp_path / "true", domains / "videos") == gatepool.predict(
        tmp_path / "shuffled", domains / "videos"
    )


def test_each_update_moves_only_its_own_parameters(domains, tmp_path):
    moved = {}
    for name, updates in {"both": [], "critic": [{"losses": "*", "moves": "*.critic.*"}]}.items():
        stages = [
            {"task": "low-level-gan", "steps": 1, "updates": updates},
            {"main": "source", "steps": 1, "trainable": "*.classifier.*"},
        ]
        gatepool.train("higan", stages=stages, data=domains / "videos", source=domains / "images", out=tmp_path / name)
        moved[name] = last_checkpoint(tmp_path / name)
    differing = {
        name.split(".")[2]
        for name, weight in moved["both"].items()
        if "low" in name and not weight.equal(moved["critic"][name])
    }
    assert differing == {"generator"}


def discrepancies(domains, out):
    """One frame and clip of each video are all alike here, so no rank's draws matter."""
    train("higan", domains, out, [2] * 4, "still videos", {"dropout": 0}, zero=3, lr=1e-3)
    return logged(out, "loss"), len(gatepool.predict(out, domains / "still videos"))


def test_two_ranks_take_coral_and_the_mmd_from_the_global_batch(domains, tmp_path):
    still = [each | {"video": each["video"][[0] * 5]} for each in samples("video", {"train": 50})]
    gatepool.pack(still, domains / "still videos", workers=1)
    (losses, count), _ = on_ranks(2, discrepancies, domains, tmp_path / "two")
    assert (losses, count) == (pytest.approx(discrepancies(domains, tmp_path / "one")[0], rel=2e-3), 50)


def test_unlabelled_videos_may_bring_their_own_clip_features(domains, tmp_path):
    train("higan", domains, tmp_path, [2] * 4, "own clips")
    assert last_checkpoint(tmp_path)["model.high.generator.0.weight"].shape == (32, 9)
    assert len(gatepool.predict(tmp_path, domains / "own clips")) == 128


def test_the_source_must_be_given_and_used(domains, tmp_path):
    with pytest.raises(GatepoolError, match="add source="):
        gatepool.train("higan", data=domains / "videos", out=tmp_path)
    with pytest.raises(GatepoolError, match="several frames"):
        gatepool.train("higan", data=domains / "images", source=domains / "images", out=tmp_path)
    with pytest.raises(GatepoolError, match="no stage of this recipe"):
        gatepool.train("gated-netvlad", data=domains / "videos", source=domains / "images", out=tmp_path)
