"""The stages of transfer from images to video. None of them is given a video's label."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import TARGET, Batch
from gatepool.config import Config
from gatepool.data.dataset import Split
from gatepool.data.streams import MAIN
from gatepool.errors import GatepoolError
from gatepool.models.transfer.discrepancies import coral, joint_mmd
from gatepool.models.transfer.models import CLIPS, JAN, ConditionalGAN, HiGAN
from gatepool.parallel import rows_of_all_ranks
from gatepool.schema import Schema
from gatepool.tasks.base import Scored, Task, means_of
from gatepool.tasks.classification import Classification


class JointAdaptation(Classification):
    """The images' labels, and the joint MMD between them and a random frame of each video."""

    couples_samples = True
    model: JAN

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        if not isinstance(model, JAN):
            raise GatepoolError("joint adaptation needs the model jan or higan")
        self._weight = config.model.mmd_weight

    @classmethod
    def check(cls, schema: Schema, streams: dict[str, Split]) -> None:
        if TARGET not in streams:
            raise GatepoolError("joint adaptation needs the videos: give its stage streams: {target: 1}")

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        model, frames = self.model, self.model.frames(batch.streams[TARGET].inputs)
        images = model.shared(model.frames(batch.inputs))
        drawn = model.bottleneck(
            frames.values[torch.arange(len(frames.values), device=images.device), _draw(frames.mask)]
        )
        logits = list(map(model.classifier, (images, drawn)))
        with torch.autocast(images.device.type, enabled=False):
            features, probabilities = (
                torch.cat([rows_of_all_ranks(each.float()) for each in pair])
                for pair in ((images, drawn), map(self.as_probabilities, logits))
            )
            discrepancy = joint_mmd(features, probabilities, len(features) * len(images) // (len(images) + len(drawn)))
        return {
            "cross_entropy": self.sample_losses(logits[0], batch.labels).mean(),
            "joint_mmd": self._weight * discrepancy,
        }

    def judge(self, batch: Batch) -> tuple[Tensor, Scored]:
        """By the frames, since HiGAN's generators come later."""
        return self.as_probabilities(JAN.forward(self.model, batch.inputs).logits), {}


class _Adversarial(Task):
    """One clip of each video, and one of its frames. The losses of the critic and of the generator are two updates."""

    metrics, needs, couples_samples = ("agreement",), (), True
    model: HiGAN

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        if not isinstance(model, HiGAN):
            raise GatepoolError("this stage needs the model higan")
        self._coral_weight, self._norm_weight = config.model.coral_weight, config.model.norm_weight

    @classmethod
    def check(cls, schema: Schema, streams: dict[str, Split]) -> None:
        videos = streams[MAIN]
        if CLIPS not in schema.modalities and all(
            videos.index.locations(name).lengths.max() < 2 for name in schema.modalities
        ):
            raise GatepoolError(
                f"HiGAN needs videos of several frames or a modality {CLIPS!r}; jan takes single frames"
            )

    def game(self, frames: Tensor, clips: Tensor) -> tuple[ConditionalGAN, Tensor, Tensor]:
        """The GAN, its conditions, and the real vectors."""
        raise NotImplementedError

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        frames, (clips, members) = self.model.frames_and_clips(batch.inputs)
        samples, clip = torch.arange(len(members), device=members.device), _draw(clips.mask)
        gan, conditions, real = self.game(
            frames.values[samples, _draw(members[samples, clip])], clips.values[samples, clip]
        )
        generated, usable = gan.generator(conditions), (clips.lengths > 0) & (frames.lengths > 0)
        of_real, of_generated = gan.judge(real, conditions), gan.judge(generated, conditions)
        with torch.autocast(real.device.type, enabled=False):
            distance = coral(*(rows_of_all_ranks(each.float()) for each in (real, generated, usable)))
        return {
            "critic": ((F.softplus(-of_real) + F.softplus(of_generated)) * usable).mean(),
            "critic_norms": self._norm_weight * _norms(gan.critic),
            "generator": (F.softplus(-of_generated) * usable).mean(),
            "generator_coral": self._coral_weight * distance,
            "generator_norms": self._norm_weight * _norms(gan.generator),
        }

    def score(self, batch: Batch, top: int | None) -> Scored:
        """How near each clip's generated vector is to the real one, for its first frame. It takes no label."""
        frames, (clips, members) = self.model.frames_and_clips(batch.inputs)
        gan, conditions, real = self.game(
            frames.values.take_along_dim(members.int().argmax(-1, keepdim=True), 1), clips.values
        )
        cosines = F.cosine_similarity(gan.generator(conditions), real, dim=-1)
        return {"agreement": (cosines * clips.mask).sum(1) / clips.lengths.clamp(min=1)}

    def summarise(self, scored: Scored, captions: list[list[str]], thoroughly: bool) -> dict[str, float]:
        return means_of(scored)

    def predictions(self, scored: Scored, top: int) -> list[dict[str, Any]]:
        raise GatepoolError("this run has not reached its last stage, which labels videos")


class LowLevel(_Adversarial):
    def game(self, frames: Tensor, clips: Tensor) -> tuple[ConditionalGAN, Tensor, Tensor]:
        return self.model.low, frames, clips


class HighLevel(_Adversarial):
    """It learns from generated clip features. It is validated, as it will be used, on real ones."""

    def game(self, frames: Tensor, clips: Tensor) -> tuple[ConditionalGAN, Tensor, Tensor]:
        return (
            self.model.high,
            self.model.low.generator(frames) if self.training else clips,
            self.model.bottleneck(frames),
        )


def _draw(allowed: Tensor) -> Tensor:
    return (torch.rand(allowed.shape, device=allowed.device) + allowed).argmax(-1)


def _norms(layers: nn.Sequential) -> Tensor:
    return torch.stack([layer.weight.norm() for layer in layers if isinstance(layer, nn.Linear)]).sum()
