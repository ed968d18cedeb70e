"""From each cluster's sum of standardised frames to the unit descriptor, and back.

The residual of a cluster is `sums * gamma + mass * (beta - centre)`. It is scaled to unit length, and
then so is the whole video. Unless a cluster is *faint*, with a residual shorter than the norm's floor,
the second norm is the constant sqrt(clusters). So the main kernels take one cluster at a time and read
it once, and the two that need a whole video touch it only if it has a faint cluster.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.netvlad.reference import NORM_FLOOR
from gatepool_kernels.tiling import (
    Tiling,
    covering,
    load,
    load_row,
    locate,
    stages,
    store_partials,
    sum_across,
    sum_down,
    tile_rows,
)

FLOOR = tl.constexpr(NORM_FLOOR)


class Residuals(NamedTuple):
    """What the residuals are made from. They are never stored."""

    sums: Tensor
    """[videos, clusters, width]"""
    mass: Tensor
    """[videos, clusters]"""
    centres: Tensor
    gamma: Tensor
    beta: Tensor


class Norms(NamedTuple):
    """The lengths that the two normalisations measured, before the floor."""

    cluster: Tensor
    video: Tensor


def describe(residuals: Residuals, out: Tensor) -> Norms:
    """Fills `out` [videos, clusters * width], which may be some columns of a wider tensor."""
    videos, clusters, width = residuals.sums.shape
    norms = Norms(torch.empty_like(residuals.mass), residuals.mass.new_empty(videos))

    by_cluster = Tiling.whole_rows(clusters, videos, width)
    _describe_kernel[by_cluster.grid](
        *residuals, out, out.stride(0), norms.cluster, videos, CLUSTERS=clusters, **by_cluster.constants
    )
    by_video = Tiling.whole_rows(videos, clusters, width)
    _rescale_kernel[by_video.grid](out, out.stride(0), *norms, CLUSTERS=clusters, **by_video.constants)
    return norms


def describe_backward(d_out: Tensor, residuals: Residuals, norms: Norms) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of the sums, of the mass, and of gamma and `beta - centre` as [clusters, 2, width]."""
    videos, clusters, width = residuals.sums.shape

    by_video = Tiling.whole_rows(videos, clusters, width)
    overlaps = residuals.mass.new_empty(by_video.grid)
    _overlap_kernel[by_video.grid](
        d_out, d_out.stride(0), *residuals, norms.cluster, overlaps, CLUSTERS=clusters, **by_video.constants
    )
    by_cluster = Tiling.whole_rows(clusters, videos, width)
    d_sums, d_mass = torch.empty_like(residuals.sums), torch.empty_like(residuals.mass)
    partials = by_cluster.partials(2, d_out.device)
    _describe_backward_kernel[by_cluster.grid](
        d_out,
        d_out.stride(0),
        *residuals,
        *norms,
        overlaps.sum(1),
        d_sums,
        d_mass,
        partials,
        videos,
        CLUSTERS=clusters,
        **by_cluster.constants,
    )
    return d_sums, d_mass, partials.sum(1)


@triton.jit
def _floored(norm):
    return tl.where(norm < FLOOR, FLOOR, norm)  # tl.maximum would hide a NaN.


@triton.jit
def _survey(cluster_norms, video, CLUSTERS: tl.constexpr):
    """A video's length after the first normalisation, and whether a faint cluster makes it matter."""
    clusters = tl.arange(0, covering(CLUSTERS))
    norm = load(cluster_norms + video * CLUSTERS + clusters, clusters < CLUSTERS)
    length = tl.where(norm >= FLOOR, 1.0, norm / FLOOR)
    video_norm = tl.sqrt(tl.sum(length * length))
    faint = tl.sum(((norm < FLOOR) & (clusters < CLUSTERS)).to(tl.int32))
    # A video with no frames is all zeros at any scale.
    return video_norm, (faint > 0) & (video_norm > 0)


@triton.jit(do_not_specialize=["videos"])
def _describe_kernel(
    sums,
    masses,
    centres,
    gammas,
    betas,
    out,
    out_stride,
    cluster_norms,
    videos,
    CLUSTERS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    cluster, start, stop, cols = locate(videos, WIDTH, ROWS, COLS)
    inside = cols < WIDTH
    gamma = load_row(gammas, cols, WIDTH)
    offset = load_row(betas, cols, WIDTH) - load_row(centres + cluster * WIDTH, cols, WIDTH)
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        video = tile_rows(top, ROWS)
        rows, real = video * CLUSTERS + cluster, video < stop
        residual = load(sums + rows * WIDTH + cols, real & inside) * gamma + load(masses + rows, real) * offset
        norm = tl.sqrt(sum_across(residual * residual))
        tl.store(cluster_norms + rows, norm, real)
        unit = residual * (CLUSTERS**-0.5 / _floored(norm))
        tl.store(out + video * out_stride + cluster * WIDTH + cols, unit, real & inside)


@triton.jit
def _rescale_kernel(
    out,
    out_stride,
    cluster_norms,
    video_norms,
    CLUSTERS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    video, start, stop, cols = locate(CLUSTERS, WIDTH, ROWS, COLS)
    video_norm, has_faint = _survey(cluster_norms, video, CLUSTERS)
    tl.store(video_norms + video, video_norm, start == 0)
    if has_faint:
        correction = CLUSTERS**0.5 / _floored(video_norm)
        for top in range(start, stop, ROWS):
            cluster = tile_rows(top, ROWS)
            tile, inside = out + video * out_stride + cluster * WIDTH + cols, (cluster < stop) & (cols < WIDTH)
            tl.store(tile, load(tile, inside) * correction, inside)


@triton.jit
def _overlap_kernel(
    d_out,
    d_out_stride,
    sums,
    masses,
    centres,
    gammas,
    betas,
    cluster_norms,
    overlaps,
    CLUSTERS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    """<d_out, out> / video norm: how much of the gradient the second normalisation takes away."""
    video, start, stop, cols = locate(CLUSTERS, WIDTH, ROWS, COLS)
    video_norm, has_faint = _survey(cluster_norms, video, CLUSTERS)
    products = tl.zeros((ROWS, COLS), tl.float32)
    if has_faint & (video_norm >= FLOOR):
        inside = cols < WIDTH
        gamma, beta = load_row(gammas, cols, WIDTH), load_row(betas, cols, WIDTH)
        for top in range(start, stop, ROWS):
            cluster = tile_rows(top, ROWS)
            rows, real = video * CLUSTERS + cluster, cluster < stop
            offset = beta - load(centres + cluster * WIDTH + cols, real & inside)
            residual = load(sums + rows * WIDTH + cols, real & inside) * gamma
            residual += load(masses + rows, real) * offset
            grad = load(d_out + video * d_out_stride + cluster * WIDTH + cols, real & inside)
            products += grad * residual / _floored(load(cluster_norms + rows, real))
        products /= video_norm * video_norm
    tl.store(overlaps + video * tl.num_programs(1) + tl.program_id(1), tl.sum(products))


@triton.jit(do_not_specialize=["videos"])
def _describe_backward_kernel(
    d_out,
    d_out_stride,
    sums,
    masses,
    centres,
    gammas,
    betas,
    cluster_norms,
    video_norms,
    overlaps,
    d_sums,
    d_masses,
    partials,
    videos,
    CLUSTERS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    cluster, start, stop, cols = locate(videos, WIDTH, ROWS, COLS)
    inside = cols < WIDTH
    gamma = load_row(gammas, cols, WIDTH)
    offset = load_row(betas, cols, WIDTH) - load_row(centres + cluster * WIDTH, cols, WIDTH)
    d_gamma = tl.zeros((ROWS, COLS), tl.float32)
    d_offset = tl.zeros((ROWS, COLS), tl.float32)
    for top in tl.range(start, stop, ROWS, num_stages=stages(COLS)):
        video = tile_rows(top, ROWS)
        rows, real = video * CLUSTERS + cluster, video < stop
        grad = load(d_out + video * d_out_stride + cluster * WIDTH + cols, real & inside)
        total = load(sums + rows * WIDTH + cols, real & inside)
        mass = load(masses + rows, real)
        norm = load(cluster_norms + rows, real)
        video_norm = load(video_norms + video, real)
        overlap = load(overlaps + video, real)

        # Both norms remove a multiple of the direction, and the first removes it all unless it is floored.
        shrink = 1 / _floored(norm)
        direction = (total * gamma + mass * offset) * shrink
        along = tl.where(norm < FLOOR, overlap, sum_across(grad * direction))
        # Nothing depends on an empty cluster, and the floor would scale its gradient past float16.
        d_residual = (grad - direction * along) * tl.where(mass == 0, 0.0, shrink / _floored(video_norm))

        tl.store(d_sums + rows * WIDTH + cols, d_residual * gamma, real & inside)
        tl.store(d_masses + rows, sum_across(d_residual * offset), real)
        d_gamma += d_residual * total
        d_offset += d_residual * mass
    store_partials(partials, (sum_down(d_gamma), sum_down(d_offset)), cluster, cols, WIDTH)
