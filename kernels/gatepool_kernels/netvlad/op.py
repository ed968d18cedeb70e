from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.utils._pytree import tree_flatten, tree_unflatten

from gatepool_kernels.backend import backend_for
from gatepool_kernels.batch_norm.checks import check_norm
from gatepool_kernels.batch_norm.standardise import standardise, standardise_backward
from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.batch_norm.statistics import statistics
from gatepool_kernels.checks import check_axes, check_floats, check_positive, check_tensor
from gatepool_kernels.launch import as_rows, launching_on
from gatepool_kernels.netvlad import reference
from gatepool_kernels.netvlad.pool import Parameters, pool, pool_backward


def netvlad(
    frames: Tensor, lengths: Tensor, assignment: Tensor, centres: Tensor, frame_norm: Norm, logit_norm: Norm
) -> Tensor:
    """Pool `frames` [batch, frames, width] into unit descriptors [batch, clusters * width].

    `assignment` and `centres` are [clusters, width]. Only the first `lengths[i]` frames of video i are
    read, and a video with none gives zeros. The result has autocast's dtype, or else `assignment`'s.
    """
    _check(frames, lengths, assignment, centres, frame_norm, logit_norm)
    if backend_for(frames.device) == "reference":
        return reference.netvlad(frames, lengths, assignment, centres, frame_norm, logit_norm)
    params = (assignment, centres, frame_norm.weight, frame_norm.bias, logit_norm.weight, logit_norm.bias)
    out: Tensor = _NetVLAD.apply(  # type: ignore[no-untyped-call]
        as_rows(frames).view(frames.shape),  # Several kernels read them: if they need a copy, make one.
        lengths.contiguous(),
        frame_norm,
        logit_norm,
        *(tensor.contiguous() for tensor in params),
    )
    return out


def _check(
    frames: Tensor, lengths: Tensor, assignment: Tensor, centres: Tensor, frame_norm: Norm, logit_norm: Norm
) -> None:
    check_axes("frames", frames, "batch", "frames", "width")
    check_axes("assignment", assignment, "clusters", "width")
    (batch, _, width), clusters, device = frames.shape, len(assignment), frames.device
    check_positive(features=width, clusters=clusters)
    check_floats("frames", frames, frames.shape, device)
    check_tensor("lengths", lengths, (batch,), device)
    if lengths.is_floating_point() or lengths.dtype == torch.bool:
        raise TypeError(f"lengths must be integers, not {lengths.dtype}")
    check_floats("assignment", assignment, (clusters, width), device)
    check_floats("centres", centres, (clusters, width), device)
    check_norm("frame_norm", frame_norm, width, device)
    check_norm("logit_norm", logit_norm, clusters, device)


class _NetVLAD(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, frames: Tensor, lengths: Tensor, frame_norm: Norm, logit_norm: Norm, *tensors: Tensor
    ) -> Tensor:
        params, frames_need_grad = Parameters(*tensors), ctx.needs_input_grad[0]
        dtype = reference.working_dtype(params.assignment)
        with launching_on(frames.device):
            stats = statistics(frames, lengths, frame_norm)
            standard = standardise(frames, lengths, stats, dtype)
            out, activations = pool(standard, lengths, params, logit_norm, frames_need_grad=frames_need_grad)

        saved, ctx.structure = tree_flatten((frames if frames_need_grad else None, stats, activations, params))
        ctx.save_for_backward(*saved)
        ctx.norms = frame_norm, logit_norm
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        frames, stats, activations, params = tree_unflatten(ctx.saved_tensors, ctx.structure)
        frame_norm, logit_norm = ctx.norms
        d_frames = None
        with launching_on(d_out.device):
            d = pool_backward(d_out, activations, params, logit_norm)
            if d.standard is not None:
                d_frames = standardise_backward(
                    d.standard, d.frame_affine, frames, activations.lengths, stats, frame_norm
                )
        return d_frames, None, None, None, d.assignment, d.centres, *d.frame_affine, *d.logit_affine
