import subprocess
import sys

import pytest

from gatepool import GatepoolError
from gatepool.config import load_config, parse_overrides, recipes, to_yaml


def load(*arguments, recipe="gated-netvlad"):
    return load_config(recipe, parse_overrides(["data=d", "out=o", *arguments]))


@pytest.mark.parametrize("recipe", recipes())
def test_a_resolved_recipe_is_a_recipe(recipe, tmp_path):
    config = load(recipe=recipe)
    (tmp_path / "again.yaml").write_text(to_yaml(config))
    assert load_config(tmp_path / "again.yaml", {}).model_dump(exclude={"tune"}) == config.model_dump(exclude={"tune"})


def test_overrides_are_typed():
    config = load("train.lr=3e-4", "modalities=audio,video", "model.clusters=[8, 4]", "train.clip=null")
    assert (config.train.lr, config.train.clip) == (3e-4, None)
    assert (config.modalities, config.model.clusters) == (["audio", "video"], [8, 4])
    assert load("train.trainable=*.mixture.*").train.trainable == ["*.mixture.*"]


@pytest.mark.parametrize("path", ["2024", "007", "no", "a: b", "x-{0..3}.tar", "null", "a=b #c"])
def test_paths_stay_text(path):
    assert load(f"out={path}").out == path


def test_a_file_builds_on_its_base(tmp_path):
    path = tmp_path / "mine.yaml"
    path.write_bytes("\ufeffbase: gated-netvlad-yt8m\r\ntrain:\r\n  lr: 1e-5\r\nmodel.hidden: 8\r\n".encode())
    config = load("train.batch=4", recipe=path)
    assert (config.train.lr, config.train.batch, config.model.hidden) == (1e-5, 4, 8)
    assert config.model.clusters == [256, 128]


def test_stages_change_the_training_settings():
    config = load("train.lr=0.5", "stages=[{epochs: 1}, {lr: 0.1}]", "stages.1.batch=4")
    assert [(stage.lr, stage.batch) for stage in config.stage_settings()] == [(0.5, config.train.batch), (0.1, 4)]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("train.epoch=3", "did you mean 'train.epochs'"),
        ("lr=3", "did you mean 'train.lr'"),
        ("train.lr=-1", "train.lr=-1: .* greater than 0"),
        ("train.lr=.nan", "train.lr"),
        ("train.batch=many", "train.batch='many'"),
        ("train.batch=true", "train.batch=True"),
        ("stages=[{epoch: 1}]", "stages.0.epochs"),
        ("stages.3.lr=1", "stages"),
        ("train.lr", "key=value"),
        ("model.clusters=[1,", "bad YAML"),
    ],
)
def test_a_mistake_is_named(argument, message):
    with pytest.raises(GatepoolError, match=message):
        load(argument)


@pytest.mark.parametrize(
    ("text", "message"),
    [("seed: 1\nseed: 2\n", "line 2.*duplicate"), ("- a\n", "mapping"), ("base: mine.yaml\n", "its own base")],
)
def test_a_bad_file_is_named(text, message, tmp_path):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(GatepoolError, match=message):
        load(recipe=tmp_path / "mine.yaml")


def test_an_unknown_recipe_suggests_the_nearest():
    with pytest.raises(GatepoolError, match="did you mean 'gated-netvlad'"):
        load(recipe="gated_netvlad")


def test_a_batch_that_the_ranks_do_not_divide_gets_sizes_that_would():
    with pytest.raises(GatepoolError, match="use 30, 36"):
        load("train.batch=32", "train.accumulate=2").train.rank_batch(3)


def test_the_command_line_starts_without_torch():
    program = "import sys, gatepool_launch.cli; assert not {'torch', 'numpy'} & sys.modules.keys()"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
