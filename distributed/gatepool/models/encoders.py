"""Small trainable encoders. Each is built as `Encoder(modality, config)`, has a `width`, and maps `Frames` to
`Frames` frames of that width, whatever the padding."""

from typing import Any

import torch
from torch import nn

from gatepool.batch import Frames
from gatepool.config import Config
from gatepool.errors import GatepoolError
from gatepool.models.frames import of_pictures
from gatepool.models.norm import BatchNorm
from gatepool.models.pretrained.encoders import pretrained_encoder
from gatepool.models.text import BagOfWords, WordGRU, WordVectors
from gatepool.plugins import resolve
from gatepool.schema import Kind, Modality

_EVALUATION_CHUNK = 256


class PictureEncoder(nn.Module):
    """Four strided convolutions and a mean over each frame. A still keeps its grid."""

    takes = "pictures"

    def __init__(self, modality: Modality, config: Config) -> None:
        super().__init__()
        self.width, self._keeps_grid = config.model.encoder_width, modality.grid is None
        widths = [3, *(max(4, self.width // shrink) for shrink in (8, 4, 2)), self.width]
        self.convolutions = nn.ModuleList(
            nn.Conv2d(
                before,
                after,
                4 if first else 3,
                stride=4 if first else 2,
                padding=0 if first else 1,
                bias=False,
            )
            for first, before, after in zip((True, False, False, False), widths, widths[1:], strict=False)
        )
        self.norms = nn.ModuleList(BatchNorm(width, config.model) for width in widths[1:])

    def forward(self, pictures: Frames) -> Frames:
        flat, mask = pictures.values.flatten(0, 1), pictures.mask.flatten()
        # Without batch statistics frames are independent, so a long video need not be held all at once.
        size = len(flat) if self.training else _EVALUATION_CHUNK
        frames = torch.cat([self._encode(*chunk) for chunk in zip(flat.split(size), mask.split(size), strict=True)])
        return of_pictures(frames.unflatten(0, pictures.mask.shape), pictures.lengths)

    def _encode(self, pixels: torch.Tensor, present: torch.Tensor) -> torch.Tensor:
        x = pixels / 127.5 - 1
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            x = convolution(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
            rows = x.flatten(1, 2)
            x = norm(rows, present * rows.shape[1], relu=True).view_as(x)
        return x.flatten(1, 2) if self._keeps_grid else x.mean((1, 2))[:, None]


class SoundEncoder(nn.Module):
    """Convolutions along time on log-mel frames: 25 vectors a second, each hearing about 0.6 seconds."""

    takes = "sound"

    def __init__(self, modality: Modality, config: Config) -> None:
        super().__init__()
        self.width, mels = config.model.encoder_width, config.input.sound.mels
        self.input_norm = BatchNorm(mels, config.model)
        shapes = [(mels, 2, 1), (self.width, 2, 1), (self.width, 1, 1), (self.width, 1, 2)]
        self.convolutions = nn.ModuleList(
            nn.Conv1d(before, self.width, 5, stride, padding=2 * dilation, dilation=dilation, bias=False)
            for before, stride, dilation in shapes
        )
        self.norms = nn.ModuleList(BatchNorm(self.width, config.model) for _ in shapes)

    def forward(self, sound: Frames) -> Frames:
        x = sound._replace(values=self.input_norm(sound.values, sound.lengths))
        for convolution, norm in zip(self.convolutions, self.norms, strict=True):
            assert isinstance(convolution, nn.Conv1d)
            # The norms leave zeros past the end, as the convolution itself would pad a sound that stood alone.
            values, lengths = convolution(x.values.mT).mT, -(-x.lengths // convolution.stride[0])
            x = Frames(norm(values, lengths, relu=True), lengths)
        return x


ENCODERS: dict[str, type[nn.Module]] = {
    "picture-cnn": PictureEncoder,
    "sound-cnn": SoundEncoder,
    "word-vectors": WordVectors,
    "word-gru": WordGRU,
    "bag-of-words": BagOfWords,
}
_DEFAULTS: dict[Kind, str] = {"pictures": "picture-cnn", "sound": "sound-cnn", "text": "word-vectors"}


def encoder_for(name: str, modality: Modality, config: Config) -> Any:
    """None for stored features that are taken as they are."""
    if modality.pretrained:
        return pretrained_encoder(modality, config.model.finetune)
    chosen = config.model.encoders.get(name, _DEFAULTS.get(modality.kind))
    if chosen in ENCODERS and getattr(ENCODERS[chosen], "takes", "text") != modality.kind:
        raise GatepoolError(f"{chosen} cannot encode {name!r}, which is {modality.kind}")
    return resolve("encoder", chosen, ENCODERS, nn.Module)(modality, config) if chosen else None
