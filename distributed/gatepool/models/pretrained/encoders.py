"""Each maps raw `Frames` to `Frames` of its `width`, whatever the padding and the rest of the batch."""

import inspect
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.rnn import pad_sequence

from gatepool.batch import Frames
from gatepool.errors import GatepoolError
from gatepool.models.frames import attended, of_pictures, trimmed
from gatepool.models.pretrained.hub import published_weights, unloaded
from gatepool.schema import SAMPLE_RATE, Modality

_PICTURES_AT_ONCE, _WINDOWS_AT_ONCE = 32, 16
_WINDOW, _SHORTEST = 30 * SAMPLE_RATE, SAMPLE_RATE // 10
_WHISPER_HOP = 320


class PretrainedEncoder(nn.Module):
    widens = False

    def __init__(self, modality: Modality, finetune: bool) -> None:
        super().__init__()
        assert modality.pretrained is not None
        self.modality, self.origin = modality, modality.pretrained
        self.pretrained = unloaded(self.origin, modality.kind)
        if not finetune:
            self.pretrained.requires_grad_(False)
        config = self.pretrained.config
        self.width: int = getattr(config, "hidden_size", None) or config.hidden_sizes[-1]
        self.train()

    def train(self, mode: bool = True) -> Self:
        """BatchNorm keeps its published statistics, which padding and small batches would spoil."""
        super().train(mode)
        self.pretrained.train(mode and any(weight.requires_grad for weight in self.parameters()))
        for module in self.modules():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self


class PretrainedPictures(PretrainedEncoder):
    """A vector for each frame: a transformer's class token, or the mean of a CNN's grid. A still keeps its grid."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, modality: Modality, finetune: bool) -> None:
        super().__init__(modality, finetune)
        settings = self.origin.preprocessor if self.origin.preprocessor.get("do_normalize", True) else {}
        self.register_buffer("mean", 255 * torch.tensor(settings.get("image_mean", 0.0)), persistent=False)
        self.register_buffer("deviation", 255 * torch.tensor(settings.get("image_std", 1.0)), persistent=False)
        resizes = "interpolate_pos_encoding" in inspect.signature(self.pretrained.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizes else {}

    def forward(self, pictures: Frames) -> Frames:
        wanted = pictures.mask
        wanted[0, 0] = True  # So that every rank runs the model, even if its batch has no pictures.
        pixels = pictures.values[wanted]
        # Ranks must make the same number of calls in training, since ZeRO-3 gathers the weights for each.
        cells = torch.cat(list(map(self._cells, pixels.split(len(pixels) if self.training else _PICTURES_AT_ONCE))))
        spread = cells.new_zeros(*wanted.shape, *cells.shape[1:]).index_put((wanted,), cells)
        return of_pictures(spread, pictures.lengths)

    def _cells(self, pixels: Tensor) -> Tensor:
        hidden: Tensor = self.pretrained(
            ((pixels - self.mean) / self.deviation).permute(0, 3, 1, 2), **self._options
        ).last_hidden_state
        side = self.modality.grid
        if hidden.dim() == 3:
            config = self.pretrained.config
            across = pixels.shape[1] // config.patch_size // 2 ** (len(getattr(config, "depths", [0])) - 1)
            if hidden.shape[1] < across**2:
                raise GatepoolError(f"{self.origin.name} gives no grid that is known to gatepool")
            if hidden.shape[1] > across**2 and side == 1:
                return hidden[:, :1]
            hidden = hidden[:, -(across**2) :].mT.unflatten(-1, (across, across))
        return F.adaptive_avg_pool2d(hidden, min(side or hidden.shape[-1], hidden.shape[-1])).flatten(2).mT


class PretrainedSound(PretrainedEncoder):
    """Takes [batch, samples] waves, and encodes each 30 seconds apart. Gives about 50 frames a second."""

    def __init__(self, modality: Modality, finetune: bool) -> None:
        super().__init__(modality, finetune)
        self._whisper: Any = None
        if self.pretrained.config.model_type == "whisper":
            from transformers import WhisperFeatureExtractor

            self._whisper = WhisperFeatureExtractor.from_dict(dict(self.origin.preprocessor))

    def forward(self, sound: Frames) -> Frames:
        lengths = sound.lengths.tolist()
        # In training an empty window is encoded too, so that ranks make the same number of calls.
        spans = [sound.values.shape[1] if self.training else max(1, length) for length in lengths]
        windows = [
            (sample, sound.values[sample, start : min(start + _WINDOW, lengths[sample])])
            for sample, span in enumerate(spans)
            for start in range(0, span, _WINDOW)
        ]
        waves, parts = [wave for _, wave in windows], [list[Tensor]() for _ in lengths]
        encoded = self._with_whisper(waves) if self._whisper else map(self._from_wave, waves)
        for (sample, _), frames in zip(windows, encoded, strict=True):
            parts[sample].append(frames)
        joined = list(map(torch.cat, parts))
        values = F.pad(pad_sequence(joined, batch_first=True), (0, 0, 0, not any(lengths)))
        return Frames(values, sound.lengths.new_tensor(list(map(len, joined))))

    def _with_whisper(self, waves: list[Tensor]) -> list[Tensor]:
        device, hidden = waves[0].device, list[Tensor]()
        for start in range(0, len(waves), _WINDOWS_AT_ONCE):
            arrays = [F.pad(wave, (0, not len(wave))).numpy(force=True) for wave in waves[start:][:_WINDOWS_AT_ONCE]]
            with torch.autocast(device.type, enabled=False):
                mels = self._whisper(arrays, sampling_rate=SAMPLE_RATE, return_tensors="pt", device=str(device))
            hidden += self.pretrained(mels.input_features.to(device)).last_hidden_state
        return [each[: -(-len(wave) // _WHISPER_HOP)] for each, wave in zip(hidden, waves, strict=True)]

    def _from_wave(self, wave: Tensor) -> Tensor:
        """One at a time, because these models' first norm would count padding."""
        padded = F.pad(wave, (0, max(0, _SHORTEST - len(wave))))
        if self.origin.preprocessor.get("do_normalize"):
            padded = F.layer_norm(padded, padded.shape, eps=1e-7)
        hidden: Tensor = self.pretrained(padded[None]).last_hidden_state[0]
        return hidden[: len(wave)]


class PretrainedText(PretrainedEncoder):
    def forward(self, text: Frames) -> Frames:
        text = trimmed(text)
        hidden = self.pretrained(text.values, attention_mask=attended(text)[:, 0, 0]).last_hidden_state
        return text._replace(values=hidden)


def pretrained_encoder(modality: Modality, finetune: bool = False) -> PretrainedEncoder:
    kinds = {"pictures": PretrainedPictures, "sound": PretrainedSound, "text": PretrainedText}
    return kinds[modality.kind](modality, finetune)


def starting_weights(model: nn.Module) -> dict[str, Tensor]:
    """The part of `model`'s state dict that is published."""
    return {
        f"{place}.pretrained.{name}".lstrip("."): weight
        for place, module in model.named_modules()
        if isinstance(module, PretrainedEncoder)
        for name, weight in published_weights(module.origin, module.modality.kind).items()
    }
