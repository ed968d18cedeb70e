"""The models. Each is built as `Model(schema, config)` and maps named `Frames` inputs to its output."""

from torch import nn

from gatepool.models.gated_pooling import GatedPooling

MODELS: dict[str, type[nn.Module]] = {"gated-pooling": GatedPooling}
