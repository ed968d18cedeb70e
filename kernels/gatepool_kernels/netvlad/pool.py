"""NetVLAD on frames that are already standardised. docs/kernels.md derives both directions.

The large products are cuBLAS's: a statistic of the whole batch or of a whole row follows each one, so
a fused kernel would still have to write its result out.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gatepool_kernels.batch_norm.standardise import standardise_backward
from gatepool_kernels.batch_norm.state import Norm
from gatepool_kernels.batch_norm.statistics import Statistics, statistics
from gatepool_kernels.frames.source import Source
from gatepool_kernels.netvlad.assign import assign, assign_backward
from gatepool_kernels.netvlad.descriptor import Norms, Residuals, describe, describe_backward
from gatepool_kernels.netvlad.fold import fold, fold_backward
from gatepool_kernels.products import product_in_float32


class Parameters(NamedTuple):
    """All contiguous. `gamma` and `beta` are the weight and bias of the frames' BatchNorm."""

    assignment: Tensor
    centres: Tensor
    gamma: Tensor
    beta: Tensor
    logit_weight: Tensor
    logit_bias: Tensor


class Activations(NamedTuple):
    """What the backward pass needs from the forward pass."""

    standard: Tensor
    lengths: Tensor | None
    folded: Tensor
    logits: Tensor
    logit_stats: Statistics
    assignments: Tensor | None
    """Kept only for the frames' gradient."""
    sums: Tensor
    mass: Tensor
    norms: Norms


class Gradients(NamedTuple):
    standard: Tensor | None
    assignment: Tensor
    centres: Tensor
    frame_affine: Tensor
    logit_affine: Tensor


def pool(
    standard: Tensor,
    lengths: Tensor | None,
    params: Parameters,
    logit_norm: Norm,
    out: Tensor,
    *,
    frames_need_grad: bool,
) -> Activations:
    """Fills `out`. `standard` is contiguous, in the working dtype, and zero for padding."""
    folded, shift = fold(params.assignment, params.gamma, params.beta, standard.dtype)
    logits = standard @ folded.T
    stats = statistics(Source(logits, lengths), logit_norm, shift)
    assignments, mass = assign(logits, lengths, stats, params.logit_weight, params.logit_bias)
    sums = assignments.mT @ standard
    norms = describe(Residuals(sums, mass, params.centres, params.gamma, params.beta), out)
    kept = assignments if frames_need_grad else None
    return Activations(standard, lengths, folded, logits, stats, kept, sums, mass, norms)


def pool_backward(d_out: Tensor, saved: Activations, params: Parameters, logit_norm: Norm) -> Gradients:
    standard, lengths, folded, logits, stats, assignments, sums, mass, norms = saved
    residuals = Residuals(sums, mass, params.centres, params.gamma, params.beta)
    d_sums, d_mass, d_residual_terms = describe_backward(d_out, residuals, norms)
    d_standard_logits, d_logit_affine = assign_backward(
        standard @ d_sums.mT, d_mass, logits, lengths, stats, params.logit_weight, params.logit_bias
    )
    d_logits = standardise_backward(d_standard_logits, d_logit_affine, logits, lengths, stats, logit_norm)
    d_logits = d_logits.flatten(0, 1)

    # A shift cancels under batch statistics, though not within one rank's part of the batch.
    shift_cancels = logit_norm.training and logit_norm.sum_over_ranks is None
    d_shift = None if shift_cancels else d_logits.sum(0, dtype=torch.float32)
    d_folded = product_in_float32(d_logits.T, standard.flatten(0, 1))
    d_assignment, d_centres, d_frame_affine = fold_backward(
        d_folded, d_shift, d_residual_terms, params.assignment, params.gamma, params.beta
    )

    d_standard = None
    if assignments is not None:
        d_standard = assignments @ d_sums
        d_standard.flatten(0, 1).addmm_(d_logits, folded)
    return Gradients(d_standard, d_assignment, d_centres, d_frame_affine, d_logit_affine)
