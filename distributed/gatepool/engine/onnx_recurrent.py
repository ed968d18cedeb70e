"""Recurrent pooling as ONNX's own nodes, which take the lengths. Torch cannot export its packed sequences."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gatepool.models.pooling.recurrent import LastStates

# Where each of ONNX's gates stands among torch's.
_GATES = {"GRU": [1, 0, 2], "LSTM": [0, 3, 1, 2]}


def use_onnx_nodes(model: nn.Module) -> None:
    """After this, `model` can only be exported."""
    for module in model.modules():
        if isinstance(module, LastStates):
            module.run = partial(_run, module.layers)  # type: ignore[method-assign]


def _run(layers: nn.RNNBase, values: Tensor, lengths: Tensor) -> Tensor:
    kind, width, x = layers.mode, layers.hidden_size, values.transpose(0, 1)
    settings: dict[str, Any] = {"hidden_size": width} | ({"linear_before_reset": 1} if kind == "GRU" else {})
    shapes = [(x.shape[0], 1, x.shape[1], width)] + [(1, x.shape[1], width)] * (1 + (kind == "LSTM"))
    states = []
    for layer in range(layers.num_layers):
        inputs, recurrent, *biases = (
            getattr(layers, f"{name}_l{layer}").unflatten(0, (-1, width))[_GATES[kind]].flatten(0, 1)[None]
            for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
        )
        arguments = (x, inputs, recurrent, torch.cat(biases, 1), lengths.int())
        every, *last = torch.onnx.ops.symbolic_multi_out(
            kind, arguments, settings, dtypes=[x.dtype] * len(shapes), shapes=shapes
        )
        x = every[:, 0]
        states.append(last)
    return torch.cat([each for own in zip(*states, strict=True) for each in own])
