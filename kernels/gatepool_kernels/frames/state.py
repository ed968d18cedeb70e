from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# YouTube-8M's bytes span about [-2, 2].
BYTE_STEP, BYTE_ZERO = 4 / 255, 4 / 512 - 2


class Frames(NamedTuple):
    """One modality of a batch, as it is stored.

    Frame t of video b is `scales[b, t] * decode(values[b, picks[b, t]])`, for t below `lengths[b]`.
    Past the length, all three may hold anything.
    """

    values: Tensor
    """[batch, stored, width]: floats, or bytes quantised as YouTube-8M's are."""
    lengths: Tensor
    """[batch]: counted after picking. Length 0 means that the modality is absent."""
    picks: Tensor | None = None
    """[batch, frames], int64. A pick that is not a stored frame gives NaN. Without picks, all are taken in order."""
    scales: Tensor | None = None
    """[batch, frames or more]"""

    @property
    def extent(self) -> int:
        """The number of frames after picking, padding included."""
        return (self.values if self.picks is None else self.picks).shape[1]

    @property
    def mask(self) -> Tensor:
        """[batch, frames], true for real frames."""
        return torch.arange(self.extent, device=self.lengths.device) < self.lengths[:, None]

    def dense(self) -> Tensor:
        """[batch, frames, width] in at least float32, with zeros past each length."""
        values, mask = self.values, self.mask
        dtype = torch.promote_types(values.dtype, torch.float32)
        scales = mask.to(dtype) if self.scales is None else self.scales[:, : self.extent].where(mask, 0)
        if self.picks is not None:
            stored = values.shape[1]
            picks = self.picks.clamp(0, max(stored - 1, 0))
            scales = scales.masked_fill(mask & ((self.picks < 0) | (self.picks >= stored)), torch.nan)
            values = values if stored else F.pad(values, (0, 0, 0, 1))
            values = values[torch.arange(len(values), device=values.device)[:, None], picks]

        if values.dtype == torch.uint8:
            return values.to(dtype).mul_(BYTE_STEP).add_(BYTE_ZERO) * scales[..., None]
        values = values.where(mask[..., None], 0).to(dtype)
        return values if self.picks is None and self.scales is None else values * scales[..., None]
