import pytest
from hypothesis import given
from hypothesis import strategies as st

from gatepool import GatepoolError
from gatepool.config import load_config, parse_overrides, recipes
from gatepool.config.loading import read_recipe
from gatepool.config.space import Domain, domains, grid_points, load_search, own_params, planned_trials, with_params


def search(*words, recipe="gated-netvlad"):
    return load_search(recipe, parse_overrides(["data=d", "out=o", *words]))


@pytest.mark.parametrize("recipe", recipes())
def test_every_recipe_has_a_space(recipe):
    takes_source = any("main" in stage for stage in read_recipe(recipe).get("stages", ()))
    assert "train.lr" in domains(search(*["source=s"] * takes_source, recipe=recipe))


def test_own_ranges_replace_the_recipes_and_a_plain_value_leaves_it():
    assert search("train.lr=loguniform(1e-4,1e-2)").tune.space == {"train.lr": "loguniform(1e-4,1e-2)"}
    config = search("train.lr=0.5", "tune.space.model.hidden=choice(8, null)")
    assert list(domains(config))[::3] == ["train.weight_decay", "model.hidden"]
    assert with_params(config, {"model.hidden": None}).train.lr == 0.5


def test_a_file_gives_ranges_in_place_of_values(tmp_path):
    text = "\ufeffbase: gated-moe\r\nmodel:\r\n  clusters: grid([8, 4], 16)\r\nstages:\r\n- lr: uniform (0.1, 0.2)\r\n"
    (tmp_path / "s.yaml").write_text(text)
    config = search(recipe=tmp_path / "s.yaml")
    assert grid_points(config) == [{"model.clusters": [8, 4]}, {"model.clusters": 16}]
    assert with_params(config, {"stages.0.lr": 0.15}).stage_settings()[0].lr == 0.15
    with pytest.raises(GatepoolError, match=r"model\.clusters"):
        load_config(tmp_path / "s.yaml", {"data": "d", "out": "o"})


def test_a_files_own_space_is_kept_beside_ranges_and_can_drop_a_key(tmp_path):
    (tmp_path / "s.yaml").write_text("base: gated-moe\ntune:\n  space: {seed: 'choice(1, 2)', train.lr: null}\n")
    assert {"seed", "model.hidden"} <= search(recipe=tmp_path / "s.yaml").tune.space.keys() - {"train.lr"}
    assert "train.lr" not in search(recipe=tmp_path / "s.yaml").tune.space
    assert list(search("model.dropout=uniform(0,0.5)", recipe=tmp_path / "s.yaml").tune.space) == [
        "seed",
        "model.dropout",
    ]


def test_the_recipes_own_values_are_found_in_a_space_only_if_they_can_be_drawn():
    assert own_params(search("model.clusters=choice(16,32)")) == {"model.clusters": 32}
    assert own_params(search("input.pictures.zoom=randint(1,3)")) is None


@pytest.mark.parametrize(
    ("words", "count"),
    [
        ("", 16),
        ("tune.hours=2", float("inf")),
        ("seed=grid(1,2,3) train.lr=grid(0.1,0.2)", 6),
        ("seed=grid(1,2,3) train.lr=uniform(0.1,0.2)", 18),
    ],
)
def test_the_number_of_trials_covers_the_grid(words, count):
    assert planned_trials(search(*words.split())) == count


@given(st.floats(1e-9, 1e9), st.floats(1.001, 1e3), st.sampled_from(["{!r},{!r}", " {:e} , {:E} ", "[{!r}, {!r}]"]))
def test_a_range_is_read_however_its_numbers_are_written(low, ratio, form):
    domain = Domain.parse("key", f"loguniform({form.format(low, low * ratio)})")
    assert domain.values == pytest.approx([low, low * ratio], rel=1e-6)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train.lrr=uniform(0,1)", "did you mean 'train.lr'"),
        ("train.lr=log_uniform(0.1,1)", "did you mean 'loguniform'"),
        ("train.lr=loguniform(0,1)", "above zero"),
        ("train.lr=uniform(2,1)", "must rise"),
        ("train.lr=uniform(1)", "two numbers"),
        ("train.lr=choice()", "at least one"),
        ("model.hidden=uniform(8,64)", "valid integer"),
        ("model.hidden=randint(8,64.5)", "whole numbers"),
        ("model.dropout=uniform(0,1)", "less than 1"),
        ("model.pooling=choice(netvlad,meen)", "meen"),
        ("train.batch=randint(8,64) tune.ranks=2", "does not divide"),
        ("train.metric=choice(gap,map)", "must share it"),
        ("seed=grid(1,2,3) tune.trials=2", "cannot cover"),
        ('stages=[{"lr":1}] train.lr=uniform(1,2)', "every stage sets"),
        ("stages=[{}] stages.0.metric=choice(gap,map)", "must share it"),
        ("tune.gpus=1.5", "part of one GPU"),
        ("tune.space.train.lr=0.1", "write a range"),
    ],
)
def test_a_wrong_space_is_refused(words, message):
    with pytest.raises(GatepoolError, match=message):
        search(*words.split(" "))
