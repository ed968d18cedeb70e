"""How settings name the parts of a model."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import torch

from gatepool.config import Config, StageConfig, TrainConfig
from gatepool.schema import Schema
from gatepool.tasks import build_task

HEAD = "head"


def matches(name: str, patterns: Iterable[str]) -> bool:
    """A pattern stands for the whole of a dotted name, or for some of its parts in a row."""
    return any(fnmatchcase(f".{name}.", f"*.{pattern}.*") for pattern in patterns)


def is_trained(name: str, settings: TrainConfig) -> bool:
    return matches(name, settings.trainable) and not matches(name, settings.frozen)


def rate_share(name: str, settings: TrainConfig) -> float:
    """The last pattern that matches decides."""
    shares = [("*", 1), ("pretrained", settings.pretrained_lr), *settings.rates.items()]
    return next(share for pattern, share in reversed(shares) if matches(name, [pattern]))


def head_of(schema: Schema, config: Config) -> set[str]:
    """The tensors that would have another shape if there were one more class, target or word for a slot."""
    wider = schema.model_copy(deep=True)
    wider.classes.names.append("")
    wider.class_counts.append(0)
    wider.targets |= {"": (0, 1)} if wider.targets else {}
    wider.slots = {slot: [*words, ""] for slot, words in wider.slots.items()}
    with torch.device("meta"):
        own, widened = (build_task(each, config).state_dict() for each in (schema, wider))
    return {name for name in own if name not in widened or own[name].shape != widened[name].shape}


def stages_by_tensor(schema: Schema, config: Config) -> list[StageConfig]:
    """With `head` spelt out."""
    stages = config.stage_settings()
    if not any(HEAD in [*each.trainable, *each.frozen, *each.rates] for each in stages):
        return stages
    head = sorted(head_of(schema, config))

    def spelt(pattern: str) -> list[str]:
        return head if head and pattern == HEAD else [pattern]

    for stage in stages:
        stage.trainable = [name for pattern in stage.trainable for name in spelt(pattern)]
        stage.frozen = [name for pattern in stage.frozen for name in spelt(pattern)]
        stage.rates = {name: share for pattern, share in stage.rates.items() for name in spelt(pattern)}
    return stages
