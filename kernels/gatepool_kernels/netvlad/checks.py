from collections.abc import Sequence

import torch

from gatepool_kernels.batch_norm.checks import check_norm
from gatepool_kernels.checks import check_axes, check_floats, check_positive
from gatepool_kernels.frames.checks import check_modalities
from gatepool_kernels.frames.state import Frames
from gatepool_kernels.netvlad.reference import working_dtype
from gatepool_kernels.netvlad.state import Clusters


def check_netvlad(modalities: Sequence[tuple[Frames, Clusters]]) -> None:
    check_modalities([frames for frames, _ in modalities])
    for frames, clusters in modalities:
        _check_clusters(clusters, frames.values.shape[2], frames.values.device)
        _check_gradients(frames)
    dtypes = [working_dtype(clusters.assignment) for _, clusters in modalities]
    if len(set(dtypes)) > 1:
        raise TypeError(f"the modalities share one output, so their assignments need one dtype, not {dtypes}")


def _check_clusters(clusters: Clusters, width: int, device: torch.device) -> None:
    check_axes("assignment", clusters.assignment, "clusters", "width")
    count = len(clusters.assignment)
    check_positive(clusters=count)
    check_floats("assignment", clusters.assignment, (count, width), device)
    check_floats("centres", clusters.centres, (count, width), device)
    check_norm("frame_norm", clusters.frame_norm, width, device)
    check_norm("logit_norm", clusters.logit_norm, count, device)


def _check_gradients(frames: Frames) -> None:
    plain = frames.picks is None and frames.scales is None
    trainable = frames.values.requires_grad or (frames.scales is not None and frames.scales.requires_grad)
    if trainable and not plain and torch.is_grad_enabled():
        raise ValueError(
            "netvlad passes no gradient through picks or scales; for one, use Frames(frames.dense(), frames.lengths)"
        )
