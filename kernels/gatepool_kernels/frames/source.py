# mypy: disable-error-code="no-untyped-def, untyped-decorator"
"""How a kernel reads frames where they are stored: picked, decoded and scaled in registers."""

from typing import NamedTuple, Self

import triton
import triton.language as tl
from torch import Tensor

from gatepool_kernels.frames.state import BYTE_STEP, BYTE_ZERO, Frames
from gatepool_kernels.launch import as_rows, row_stride
from gatepool_kernels.tiling import row_offsets

STEP, ZERO = tl.constexpr(BYTE_STEP), tl.constexpr(BYTE_ZERO)
# The arguments that change with the number of frames, which no kernel may be specialised for.
FRAME_COUNTS = ["stored", "scales_stride", "frames"]


class Source(NamedTuple):
    """Like `Frames`, in the layout that kernels need. Without `lengths`, every frame is real."""

    values: Tensor
    lengths: Tensor | None = None
    picks: Tensor | None = None
    scales: Tensor | None = None

    @classmethod
    def of(cls, frames: Frames) -> Self:
        """Several kernels read the frames, so if their layout needs a copy, it is made once, here."""
        values, lengths, picks, scales = frames
        return cls(
            as_rows(values).view(values.shape),
            lengths.contiguous(),
            None if picks is None else picks.contiguous(),
            None if scales is None else as_rows(scales),
        )

    @property
    def shape(self) -> tuple[int, int, int]:
        """Videos, frames after picking, and width."""
        videos, stored, width = self.values.shape
        return videos, stored if self.picks is None else self.picks.shape[1], width

    @property
    def arguments(self) -> tuple[Tensor | int | None, ...]:
        """A kernel's first eight: `lengths`, and those of `load_frames`."""
        rows, scales_stride = as_rows(self.values), 0 if self.scales is None else self.scales.stride(0)
        stored, frames = self.values.shape[1], self.shape[1]
        return self.lengths, rows, row_stride(rows), stored, self.picks, self.scales, scales_stride, frames


@triton.jit
def load_frames(x, stride, stored, picks, scales, scales_stride, frames, video, frame, real, cols, WIDTH: tl.constexpr):
    """A float32 tile of one video's frames. `frame` and `real` are [rows, 1]; the tile is arbitrary where not real."""
    row, scale = frame, 1.0
    if scales is not None:
        scale = tl.load(scales + video * scales_stride + frame, real, other=0.0).to(tl.float32)
    if picks is not None:
        row = tl.load(picks + video * frames + frame, real, other=0)
        found = (row >= 0) & (row < stored)
        real &= found
        scale = tl.where(found, scale, float("nan"))
    # Eight to a thread, as in half precision, or bytes would cross shared memory on their way to being stored.
    pointers = tl.max_contiguous(x + row_offsets(video * stored + row, stride, WIDTH) + cols, (1, 8))
    tile = tl.load(pointers, real & (cols < WIDTH), other=0).to(tl.float32)
    return tile * (STEP * scale) + ZERO * scale if x.dtype.element_ty == tl.uint8 else tile * scale
