"""Stored features, made ready for pooling."""

import torch
import torch.nn.functional as F
from torch import Tensor

from gatepool.batch import Ragged

# YouTube-8M's bytes span about [-2, 2].
_BYTE_STEP, _BYTE_ZERO = 4 / 255, 4 / 512 - 2


def prepare_features(inputs: dict[str, Ragged], norm: str) -> dict[str, Ragged]:
    """Gather the drawn frames, dequantise bytes, and give each frame unit length, alone or across modalities."""
    frames = {name: _as_floats(ragged) for name, ragged in inputs.items()}
    if norm != "none" and frames:
        squares = {name: values.square().sum(-1, keepdim=True) for name, values in frames.items()}
        if norm == "joint":
            longest = max(values.shape[1] for values in frames.values())
            total = torch.stack([F.pad(part, (0, 0, 0, longest - part.shape[1])) for part in squares.values()]).sum(0)
            squares = {name: total[:, : part.shape[1]] for name, part in squares.items()}
        frames = {name: values * squares[name].clamp(min=1e-12).rsqrt() for name, values in frames.items()}
    return {name: Ragged(values, inputs[name].lengths) for name, values in frames.items()}


def _as_floats(ragged: Ragged) -> Tensor:
    values = ragged.values
    if ragged.picks is not None:
        values = values[torch.arange(len(values), device=values.device)[:, None], ragged.picks]
    if values.dtype == torch.uint8:
        return (values * _BYTE_STEP + _BYTE_ZERO) * Ragged(values, ragged.lengths).mask[..., None]
    return values.float()
