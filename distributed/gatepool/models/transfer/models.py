"""JAN, and HiGAN (Yu et al., 2018) on top of it."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Frames, mean
from gatepool.config import Config
from gatepool.errors import GatepoolError, some
from gatepool.models.inputs import Inputs
from gatepool.models.output import Output, output_layer
from gatepool.schema import Modality, Schema

CLIPS = "clips"
"""The modality of a user's own clip features: a row for each equal part of the video."""


def _standardised(frames: Frames) -> Frames:
    """Each row by itself, so that no statistic of one domain is carried to the other."""
    return Frames(F.layer_norm(frames.dense(), frames.values.shape[-1:]), frames.lengths)


class JAN(nn.Module):
    """A bottleneck that images and frames share, and a classifier on its mean over a video."""

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        model, self.inputs = config.model, Inputs(schema, config)
        self._frames = next(name for name in schema.modalities if name != CLIPS)
        self.frame_width = self.inputs.widths[self._frames]
        self.bottleneck = nn.Sequential(nn.Linear(self.frame_width, model.width), nn.ReLU(), nn.Dropout(model.dropout))
        self.classifier = output_layer(model.width, schema)

    @staticmethod
    def chooses(modalities: dict[str, Modality]) -> list[str]:
        """An image has no sound, so only the frames are taken."""
        frames = ["video"] if "video" in modalities else [name for name in modalities if name != CLIPS]
        if len(frames) != 1:
            raise GatepoolError(
                f"images stand for one modality of frames: choose it from {some(modalities)} with modalities="
            )
        return frames + [CLIPS] * (CLIPS in modalities)

    def forward(self, inputs: dict[str, Frames]) -> Output:
        return Output(self.classifier(self.shared(self.frames(inputs))))

    def frames(self, inputs: dict[str, Frames]) -> Frames:
        return _standardised(self.inputs(inputs)[self._frames])

    def shared(self, frames: Frames) -> Tensor:
        return mean(Frames(self.bottleneck(frames.values), frames.lengths))


def _perceptron(*widths: int) -> nn.Sequential:
    layers = [each for sizes in pairwise(widths) for each in (nn.Linear(*sizes), nn.LeakyReLU(0.2))]
    return nn.Sequential(*layers[:-1])


class ConditionalGAN(nn.Module):
    """The generator takes no noise, and the critic sees each vector beside its condition."""

    widens = False

    def __init__(self, condition: int, output: int, hidden: int) -> None:
        super().__init__()
        self.generator = _perceptron(condition, hidden, hidden, hidden, output)
        self.critic = _perceptron(output + condition, hidden, max(1, hidden // 2), max(1, hidden // 4), 1)

    def judge(self, vectors: Tensor, conditions: Tensor) -> Tensor:
        logits: Tensor = self.critic(torch.cat([vectors, conditions], -1)).float()[..., 0]
        return logits


class Clips(NamedTuple):
    features: Frames
    members: Tensor
    """[batch, clips, frames]: which frames each clip spans."""


class HiGAN(JAN):
    """`low` turns a frame into its clip's features, and `high` turns those into the shared space."""

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__(schema, config)
        model, self._clip_frames = config.model, config.model.clip_frames
        clip_width, hidden = self.inputs.widths.get(CLIPS, 2 * self.frame_width), model.hidden or model.width
        self.low = ConditionalGAN(self.frame_width, clip_width, hidden)
        self.high = ConditionalGAN(clip_width, model.width, hidden)

    def forward(self, inputs: dict[str, Frames]) -> Output:
        """A video is the mean of its clips. What has no clip, such as an image, goes through the bottleneck."""
        frames, (clips, _) = self.frames_and_clips(inputs)
        of_clips = mean(Frames(self.high.generator(clips.values), clips.lengths))
        return Output(self.classifier(torch.where(clips.lengths[:, None] > 0, of_clips, self.shared(frames))))

    def frames_and_clips(self, inputs: dict[str, Frames]) -> tuple[Frames, Clips]:
        encoded = {name: _standardised(each) for name, each in self.inputs(inputs).items()}
        frames = encoded[self._frames]
        if CLIPS in encoded:
            return frames, Clips(encoded[CLIPS], _members(frames, encoded[CLIPS].lengths, encoded[CLIPS].extent))
        counts = (frames.lengths // self._clip_frames).clamp(min=1) * (frames.lengths > 1)
        members = _members(frames, counts, max(1, frames.extent // self._clip_frames))
        return frames, Clips(Frames(_appearance_and_motion(frames.values, members), counts), members)


def _members(frames: Frames, counts: Tensor, extent: int) -> Tensor:
    """Clip k starts at frame k * frames // clips, and has that one at least."""
    edges = torch.arange(extent + 1, device=counts.device) * frames.lengths[:, None] // counts.clamp(min=1)[:, None]
    starts, numbers = edges[:, :-1, None], torch.arange(frames.extent, device=counts.device)
    return (starts <= numbers) & (numbers < edges[:, 1:, None].maximum(starts + 1)) & frames.mask[:, None]


def _appearance_and_motion(frames: Tensor, members: Tensor) -> Tensor:
    """The temporal encoder: a clip's mean frame and mean change. It has no weights, which only labels could train."""
    changes, steps = frames.diff(dim=1).abs(), members[..., 1:] & members[..., :-1]
    return torch.cat(
        [F.normalize(own.to(x.dtype), p=1, dim=-1) @ x for own, x in ((members, frames), (steps, changes))], -1
    )
