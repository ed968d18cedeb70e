from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_flatten, tree_unflatten

from gatepool_kernels.backend import backend_for
from gatepool_kernels.batch_norm.standardise import standardise, standardise_backward
from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.batch_norm.statistics import Statistics, statistics
from gatepool_kernels.frames.source import Source
from gatepool_kernels.frames.state import Frames
from gatepool_kernels.launch import as_rows, launching_on, uncompiled
from gatepool_kernels.netvlad import reference
from gatepool_kernels.netvlad.checks import check_netvlad
from gatepool_kernels.netvlad.pool import Activations, Parameters, pool, pool_backward
from gatepool_kernels.netvlad.state import Clusters


def netvlad(modalities: Sequence[tuple[Frames, Clusters]]) -> Tensor:
    """Pool each modality into a unit descriptor, and lay these side by side: [batch, sum of clusters * width].

    A video with no frames in a modality gives zeros there. The result has autocast's dtype, or else `assignment`'s.
    """
    check_netvlad(modalities)
    if backend_for(modalities[0][0].values.device) == "reference":
        return reference.netvlad(modalities)
    prepared = [_prepare(frames, clusters) for frames, clusters in modalities]
    tensors = (tensor for modality in prepared for tensor in (modality.source.values, *modality.params))
    out: Tensor = uncompiled(_NetVLAD.apply)(prepared, *tensors)
    return out


class _Modality(NamedTuple):
    source: Source
    params: Parameters
    norms: tuple[Norm, Norm]


class _Saved(NamedTuple):
    values: Tensor | None
    """Kept only for their own gradient."""
    stats: Statistics
    activations: Activations
    params: Parameters


def _prepare(frames: Frames, clusters: Clusters) -> _Modality:
    assignment, centres, frame_norm, logit_norm = clusters
    params = assignment, centres, frame_norm.weight, frame_norm.bias, logit_norm.weight, logit_norm.bias
    return _Modality(Source.of(frames), Parameters(*(p.contiguous() for p in params)), (frame_norm, logit_norm))


class _NetVLAD(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, modalities: list[_Modality], *tensors: Tensor) -> Tensor:
        """`tensors` repeats each modality's values and parameters, where autograd can see them."""
        ctx.widths = [modality.params.assignment.numel() for modality in modalities]
        ctx.norms = [modality.norms for modality in modalities]
        trainable = ctx.needs_input_grad[1 :: 1 + len(Parameters._fields)]
        first = modalities[0]
        dtype = reference.working_dtype(first.params.assignment)
        out = first.source.values.new_empty(len(first.source.values), sum(ctx.widths), dtype=dtype)
        with launching_on(out.device):
            saved = list(map(_forward, modalities, trainable, out.split(ctx.widths, 1)))
        leaves, ctx.structure = tree_flatten(saved)
        ctx.save_for_backward(*leaves)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        saved = tree_unflatten(ctx.saved_tensors, ctx.structure)
        with launching_on(d_out.device):
            gradients = list(map(_backward, saved, ctx.norms, as_rows(d_out).split(ctx.widths, 1)))
        return None, *(gradient for modality in gradients for gradient in modality)


def _forward(modality: _Modality, trainable: bool, out: Tensor) -> _Saved:
    source, params, (frame_norm, logit_norm) = modality
    stats = statistics(source, frame_norm)
    standard = standardise(source, stats, out.dtype)
    activations = pool(standard, source.lengths, params, logit_norm, out, frames_need_grad=trainable)
    return _Saved(source.values if trainable else None, stats, activations, params)


def _backward(saved: _Saved, norms: tuple[Norm, Norm], d_out: Tensor) -> tuple[Tensor | None, ...]:
    (values, stats, activations, params), (frame_norm, logit_norm) = saved, norms
    d, d_values = pool_backward(d_out, activations, params, logit_norm), None
    if values is not None and d.standard is not None:
        d_values = standardise_backward(d.standard, d.frame_affine, values, activations.lengths, stats, frame_norm)
    return d_values, d.assignment, d.centres, *d.frame_affine, *d.logit_affine
