"""What a model gives its task, and the last layer that gives it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gatepool.schema import Schema

_PSEUDO_COUNT = 10  # A rare class that starts at its bare frequency ends up scored too low.


class Output(NamedTuple):
    """A model may give this in place of [batch, classes] probabilities."""

    logits: Tensor
    """[batch, classes], or for regression [batch, targets]."""
    members: Tensor | None = None
    """[batch, members, classes]: what each branch or modality says by itself, for the task's other losses."""
    present: Tensor | None = None
    """[batch, members]"""
    details: dict[str, Tensor] = {}
    """A number for each sample. `predict` reports them, and `eval` their means."""


def prior_logits(schema: Schema) -> Tensor:
    return ((torch.tensor(schema.class_counts) + _PSEUDO_COUNT) / (schema.samples + 2 * _PSEUDO_COUNT)).logit()


def output_layer(width: int, schema: Schema) -> nn.Linear:
    """It starts near each class's frequency, which Adam would take thousands of steps to reach."""
    layer = nn.Linear(width, schema.outputs)
    with torch.no_grad():
        layer.bias.copy_(torch.zeros(()) if schema.targets else prior_logits(schema))
    return layer
