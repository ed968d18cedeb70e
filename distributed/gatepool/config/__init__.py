"""The typed config tree. It imports no torch, so that a mistake is reported at once."""

from gatepool.config.loading import load_config, parse_overrides, recipes, to_yaml
from gatepool.config.tree import Config, InputConfig, ModelConfig, StageConfig, TrainConfig

__all__ = [
    "Config",
    "InputConfig",
    "ModelConfig",
    "StageConfig",
    "TrainConfig",
    "load_config",
    "parse_overrides",
    "recipes",
    "to_yaml",
]
