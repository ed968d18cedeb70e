"""A search space, written as text such as `loguniform(1e-4, 1e-2)` where a setting's value would be."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from pathlib import Path
from typing import Any

from gatepool.config.loading import parse_yaml, read_recipe, validated_config
from gatepool.config.nested import assign, flatten
from gatepool.config.tree import Config, TuneConfig
from gatepool.errors import GatepoolError, unknown

_CALL = re.compile(r"\s*(?P<kind>[a-z_]+)\s*\((?P<values>.*)\)\s*", re.DOTALL)
_RANGES, _LISTS = ("uniform", "loguniform", "randint", "lograndint"), ("choice", "grid")
# Trials that differ in these could not be ranked against each other.
_SHARED = (
    "data",
    "source",
    "init",
    "out",
    "task",
    "validation_subset",
    "train.metric",
    "train.validate_every",
    "train.validate_samples",
)
_DEFAULT_TRIALS = 16
_MOST_GRID_POINTS = 100_000

Params = dict[str, Any]


@dataclass(frozen=True)
class Domain:
    kind: str
    values: list[Any]
    """The choices, or a range's two ends, which both belong to it."""

    @classmethod
    def parse(cls, key: str, text: object) -> "Domain":
        if not (call := _CALL.fullmatch(str(text))):
            raise GatepoolError(f"{key}={text}: write a range, as in loguniform(1e-4,1e-2), or choice(a,b)")
        if call["kind"] not in (*_RANGES, *_LISTS):
            raise unknown(f"distribution for {key}", call["kind"], (*_RANGES, *_LISTS))
        values = parse_yaml(f"[{call['values']}]", key)
        domain = cls(call["kind"], values[0] if len(values) == 1 and isinstance(values[0], list) else values)
        if problem := domain._problem():
            raise GatepoolError(f"{key}={text}: {problem}")
        return domain

    @property
    def is_range(self) -> bool:
        return self.kind in _RANGES

    @property
    def is_log(self) -> bool:
        return self.kind.startswith("log")

    @property
    def is_integer(self) -> bool:
        return self.kind.endswith("int")

    def __contains__(self, value: Any) -> bool:
        if not self.is_range:
            return value in self.values
        is_number = type(value) in (int, float) and not (self.is_integer and value % 1)
        return is_number and self.values[0] <= value <= self.values[1]

    def extremes(self) -> list[Any]:
        """If the settings are sound with each of these, they are taken to be with every value."""
        if not self.is_range:
            return self.values
        low, high = self.values
        return [low, low + 1 if self.is_integer else low + (high - low) / math.pi, high]

    def _problem(self) -> str | None:
        if not self.is_range:
            return None if self.values else "it needs at least one value"
        allowed = (int,) if self.is_integer else (int, float)
        if len(self.values) != 2 or not all(type(end) in allowed and math.isfinite(end) for end in self.values):
            return f"it takes two {'whole ' * self.is_integer}numbers"
        if not (0 if self.is_log else -math.inf) < self.values[0] < self.values[1]:
            return f"the ends must {'be above zero and ' * self.is_log}rise"
        return None


def load_search(recipe: str | Path, overrides: Mapping[str, Any]) -> Config:
    """A config whose `tune.space` is flat and checked.

    Distributions in place of values replace a built-in recipe's space. A plain override takes its key out of it.
    """
    given = {key: value for key, value in flatten(overrides).items() if key.startswith("tune.") or not _is_call(value)}
    own = _take_distributions(read_recipe(recipe)) | {k: v for k, v in flatten(overrides).items() if k not in given}
    tree = read_recipe(recipe, default_space=not own)
    _take_distributions(tree)
    for key, value in given.items():
        assign(tree, key, value)
    config = validated_config(tree)
    listed = flatten(config.tune.space) | own
    space = {key: text for key, text in listed.items() if key not in given and text is not None}
    if not space:
        raise GatepoolError("there is nothing to search: add a range, as in train.lr='loguniform(1e-4,1e-2)'")
    config = config.model_copy(update={"tune": config.tune.model_copy(update={"space": space})})
    _check(config)
    return config


def domains(config: Config) -> dict[str, Domain]:
    return {key: Domain.parse(key, text) for key, text in config.tune.space.items()}


def grid_points(config: Config) -> list[Params]:
    """[{}] if the space has no grid."""
    grids = {key: domain.values for key, domain in domains(config).items() if domain.kind == "grid"}
    if math.prod(map(len, grids.values())) > _MOST_GRID_POINTS:
        raise GatepoolError(f"the grid has more than {_MOST_GRID_POINTS:,} points: use choice(...) for some keys")
    return [dict(zip(grids, point, strict=True)) for point in product(*grids.values())]


def planned_trials(config: Config) -> float:
    tune, points = config.tune, len(grid_points(config))
    if tune.trials and tune.trials < points:
        raise GatepoolError(f"the grid has {points} points, which {tune.trials} trials cannot cover")
    if all(domain.kind == "grid" for domain in domains(config).values()):
        return points
    if tune.hours and tune.scheduler != "pbt":
        return tune.trials or math.inf
    return tune.trials or points * math.ceil(_DEFAULT_TRIALS / points)


def with_params(config: Config, params: Mapping[str, Any]) -> Config:
    """The settings of one trial, which are those of a plain run."""
    tree = config.model_dump() | {"tune": TuneConfig().model_dump()}
    for key, value in params.items():
        assign(tree, key, value)
    return validated_config(tree)


def own_params(config: Config) -> Params | None:
    """The config's own values, as the space spells them, if they all lie in it."""
    plain, params = with_params(config, {}), {}
    for key, domain in domains(config).items():
        if domain.is_range:
            found = [value for value in [flatten(plain.model_dump()).get(key)] if value in domain]
        else:
            found = [
                value for value in domain.values if domain.kind != "grid" and with_params(config, {key: value}) == plain
            ]
        if not found:
            return None
        params[key] = found[0]
    return params


def as_train_key(key: str) -> str:
    return re.sub(r"^stages\.\d+\.", "train.", key)


def extreme_configs(config: Config) -> list[Config]:
    """Each key at each of its extremes, with the other keys at their first."""
    extremes = {key: domain.extremes() for key, domain in domains(config).items()}
    first = {key: values[0] for key, values in extremes.items()}
    return [with_params(config, first | {key: value}) for key, values in extremes.items() for value in values]


def _check(config: Config) -> None:
    for key in config.tune.space:
        if config.stages and all(key.removeprefix("train.") in stage for stage in config.stages):
            raise GatepoolError(
                f"every stage sets its own {key}: search a stage's, as in stages.0.{key.partition('.')[2]}"
            )
        if as_train_key(key) in _SHARED or key.startswith("tune."):
            raise GatepoolError(f"{key} cannot be searched, since the trials must share it")
    planned_trials(config)
    for each in extreme_configs(config):
        for settings in each.stage_settings():
            settings.rank_batch(config.tune.trial_ranks)


def _is_call(value: object) -> bool:
    call = _CALL.fullmatch(value) if isinstance(value, str) else None
    return call is not None and bool(get_close_matches(call["kind"], (*_RANGES, *_LISTS)))


def _take_distributions(tree: dict[str, Any], prefix: str = "") -> Params:
    """Remove them from a recipe's settings, and return them by key."""
    found: Params = {}
    for name, value in list(tree.items()):
        if _is_call(value):
            found[prefix + name] = tree.pop(name)
        elif isinstance(value, dict) and prefix + name != "tune":
            found |= _take_distributions(value, f"{prefix}{name}.")
        elif prefix + name == "stages" and isinstance(value, list):
            for number, stage in enumerate(value):
                found |= _take_distributions(stage, f"stages.{number}.") if isinstance(stage, dict) else {}
    return found
