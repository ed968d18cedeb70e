from collections.abc import Sequence

import torch

from gatepool_kernels.checks import check_axes, check_dtype, check_floats, check_lengths, check_positive, check_tensor
from gatepool_kernels.frames.state import Frames


def check_modalities(modalities: Sequence[Frames]) -> None:
    """Each must be whole in itself, and share its batch and device with the first."""
    check_positive(modalities=len(modalities))
    for frames in modalities:
        check_axes("values", frames.values, "batch", "frames", "width")
        _check_frames(frames, modalities[0].values.shape[0], modalities[0].values.device)


def _check_frames(frames: Frames, batch: int, device: torch.device) -> None:
    values, lengths, picks, scales = frames
    check_positive(features=values.shape[2])
    if values.dtype != torch.uint8 and not values.is_floating_point():
        raise TypeError(f"values must be floating point or uint8, not {values.dtype}")
    check_values = check_floats if values.is_floating_point() else check_tensor
    check_values("values", values, (batch, *values.shape[1:]), device)

    check_lengths(lengths, batch, device)
    if picks is not None:
        check_axes("picks", picks, "batch", "frames")
        check_tensor("picks", picks, (batch, frames.extent), device)
        check_dtype("picks", picks, torch.int64)
    if scales is not None:
        check_axes("scales", scales, "batch", "frames")
        check_floats("scales", scales, (batch, max(scales.shape[1], frames.extent)), device)
