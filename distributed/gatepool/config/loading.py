"""A recipe or YAML file, plus dotted overrides, to a checked `Config`."""

import io
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from gatepool.config.nested import assign
from gatepool.config.stored import fine_tuning_recipe, model_file
from gatepool.config.tree import Config, StageConfig
from gatepool.errors import GatepoolError, unknown
from gatepool.files import read_text
from gatepool.storage import locate

RECIPES = Path(__file__).parents[1] / "recipes"
_PATH_KEYS, _OPTIONAL_NAMES = ("data", "out"), ("source", "init", "wandb")

S = TypeVar("S", bound=BaseModel)


def recipes() -> dict[str, str]:
    """The built-in recipes' names, each with the summary on its first line."""
    files = sorted(RECIPES.glob("*.yaml"), key=lambda path: path.stem)
    return {path.stem: read_text(path).splitlines()[0].removeprefix("# ") for path in files}


def load_config(recipe: str | Path, overrides: Mapping[str, Any]) -> Config:
    tree = read_recipe(recipe)
    for key, value in overrides.items():
        assign(tree, key, value)
    return validated_config(tree)


def read_recipe(recipe: str | Path, *, default_space: bool = True) -> dict[str, Any]:
    """Without `default_space`, the built-in recipes' search spaces are left out."""
    return _read_recipe(str(recipe), Path(), (), default_space)


def validated_config(tree: dict[str, Any]) -> Config:
    config = validated(Config, tree, "")
    for number, changes in enumerate(config.stages):
        validated(StageConfig, changes, f"stages.{number}.")
    return config


def parse_overrides(arguments: Iterable[str]) -> dict[str, Any]:
    overrides = {}
    for argument in arguments:
        key, equals, text = argument.partition("=")
        if not (key and equals and text):
            raise GatepoolError(f"{argument!r} is not a setting: write key=value, as in train.lr=3e-4")
        is_name = key in _PATH_KEYS or (key in _OPTIONAL_NAMES and text != "null")
        overrides[key] = text if is_name else parse_yaml(text, key)
    return overrides


def to_yaml(config: Config, without: Iterable[str] = ()) -> str:
    """A recipe for `train`."""
    yaml, text = YAML(), io.StringIO()
    yaml.dump(config.model_dump(mode="json", exclude={"tune", *without}), text)
    return text.getvalue()


def parse_yaml(text: str, origin: object) -> Any:
    if text.startswith("*"):  # A glob; YAML would take it for an alias.
        return text
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        place = f", line {mark.line + 1}" if mark else ""
        raise GatepoolError(f"{origin}{place}: bad YAML: {getattr(error, 'problem', error)}") from None


def _read_recipe(name: str, folder: Path, descendants: tuple[Path, ...], default_space: bool) -> dict[str, Any]:
    path = RECIPES / f"{name}.yaml" if name in recipes() else (folder / name).resolve()
    if not path.is_file() and (stored := model_file(locate(name) if "://" in name else path)):
        return fine_tuning_recipe(stored) | ({} if default_space else {"tune": {}})
    if not path.is_file():
        if path.suffix in (".yaml", ".yml"):
            raise GatepoolError(f"{folder / name}: no such file")
        raise unknown("recipe", name, recipes())
    if path in descendants:
        raise GatepoolError(f"{path} is its own base")
    own = parse_yaml(read_text(path), path)
    if not isinstance(own, dict):
        raise GatepoolError(f"{path}: a recipe is a YAML mapping of settings")
    if name in recipes() and not default_space:
        own.get("tune", {}).pop("space", None)
    base = own.pop("base", None)
    tree = _read_recipe(str(base), path.parent, (*descendants, path), default_space) if base else {}
    for key, value in own.items():
        assign(tree, str(key), value)
    return tree


def validated(section: type[S], tree: dict[str, Any], prefix: str) -> S:
    try:
        return section.model_validate(tree)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, so it is the better one to report.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
    key = prefix + ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        keys = list(dotted_keys(section, prefix))
        raise unknown("key", key, keys)
    if first["type"] == "missing":
        raise GatepoolError(f"{key} is not set: add {key}=FOLDER")
    raise GatepoolError(f"{key}={first['input']!r}: {first['msg']}")


def dotted_keys(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in section.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from dotted_keys(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name
