"""ViLBERT's own tasks."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Batch, Frames
from gatepool.config import Config
from gatepool.errors import GatepoolError
from gatepool.models.frames import joined, rows_of, trimmed
from gatepool.models.vilbert.model import ViLBERT
from gatepool.schema import BOXES, CAPTION, DETECTIONS, Schema
from gatepool.tasks.base import Scored, Task
from gatepool.tasks.classification import Classification

_CHOSEN, _SWAPPED = 0.15, 0.5
_MASKED_WORDS, _RANDOM_WORDS, _HIDDEN_REGIONS = 0.8, 0.1, 0.9
_EVERY = 7


class Pretraining(Task):
    """Masked words, masked regions, and whether a caption belongs to its item. A swapped pair has only the last."""

    metrics, needs = ("word_accuracy",), ("captions",)
    model: ViLBERT
    special: Tensor

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        if not isinstance(model, ViLBERT) or config.input.text.captions != 1:
            raise GatepoolError("pretraining needs ViLBERT, and input.text.captions=1")
        tokens = model.text.origin.preprocessor
        self._mask, self._vocabulary = tokens["mask"], len(model.word_bias)
        self.register_buffer("special", torch.tensor(tokens["special"]), persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.captions is not None
        assert batch.rows is not None
        model, places = self.model, torch.arange(len(batch.rows), device=batch.rows.device)
        partners = torch.where(_chance(places) < _SWAPPED, places.roll(1), places)
        text, aligned = trimmed(rows_of(batch.captions, partners)), batch.rows[partners] == batch.rows

        # A swapped pair is masked too, or masks would tell the two kinds apart.
        chosen_words, fate = self._words(text) & (_chance(text.values) < _CHOSEN), _chance(text.values)
        others = torch.where(fate < _MASKED_WORDS, self._mask, torch.randint_like(text.values, self._vocabulary))
        tokens = torch.where(chosen_words & (fate < _MASKED_WORDS + _RANDOM_WORDS), others, text.values)

        features = model.regions.inputs(batch.inputs)
        targets = self._region_targets(batch, features)
        chosen_regions = targets.mask & (_chance(targets.mask) < _CHOSEN)
        items = model.embed(
            features, batch.inputs.get(BOXES), chosen_regions & (_chance(targets.mask) < _HIDDEN_REGIONS)
        )
        words, regions, pooled = model.scorer.join(items, model.captions(text._replace(values=tokens)))

        chosen_words, chosen_regions = chosen_words & aligned[:, None], chosen_regions & aligned[:, None]
        word_losses = F.cross_entropy(
            model.word_logits(words[chosen_words]).float(), text.values[chosen_words], reduction="none"
        )
        guessed, wanted = model.region_head(regions[:, 1:][chosen_regions]).float(), targets.values[chosen_regions]
        if DETECTIONS in batch.inputs:
            region_losses = F.kl_div(guessed.log_softmax(-1), wanted, reduction="none").sum(-1)
        else:
            region_losses = (guessed - wanted).square().mean(-1)
        return {
            "words": word_losses.sum() / max(1, len(word_losses)),
            "regions": region_losses.sum() / max(1, len(region_losses)),
            "alignment": F.binary_cross_entropy_with_logits(
                model.scorer.alignment(pooled)[:, 0].float(), aligned.float()
            ),
        }

    def score(self, batch: Batch, top: int | None) -> Scored:
        """Every seventh word of each first caption is masked."""
        assert batch.captions is not None
        assert batch.rows is not None
        model, text = self.model, trimmed(batch.captions)
        places = torch.arange(text.extent, device=batch.rows.device) + batch.rows[:, None]
        chosen = self._words(text) & (places % _EVERY == 0)
        masked = text._replace(values=text.values.masked_fill(chosen, self._mask))
        words, _, _ = model.scorer.join(model.items(batch.inputs), model.captions(masked))
        hits = torch.zeros_like(chosen).masked_scatter(
            chosen, model.word_logits(words[chosen]).argmax(-1) == text.values[chosen]
        )
        return {"hits": hits.sum(1), "masked": chosen.sum(1)}

    def summarise(self, scored: Scored, captions: list[list[str]], thoroughly: bool) -> dict[str, float]:
        return {"word_accuracy": int(scored["hits"].sum()) / max(1, int(scored["masked"].sum()))}

    def predictions(self, scored: Scored, top: int) -> list[dict[str, Any]]:
        raise GatepoolError("this run has only been pretrained: add a stage for retrieval or classification")

    def _words(self, text: Frames) -> Tensor:
        return text.mask & ~torch.isin(text.values, self.special)

    def _region_targets(self, batch: Batch, features: dict[str, Frames]) -> Frames:
        """The detector's class probabilities, or else each region's standardised features."""
        if DETECTIONS in batch.inputs:
            classes = batch.inputs[DETECTIONS]
            if [each.extent for each in features.values()] != [classes.extent]:
                raise GatepoolError(f"{DETECTIONS!r} needs one modality of regions beside it, and a row for each")
            return Frames(F.normalize(classes.dense().clamp(min=0), p=1, dim=-1), classes.lengths)
        standard = [
            (F.layer_norm(each.dense().detach(), each.values.shape[-1:]), each.lengths) for each in features.values()
        ]
        return joined(
            [Frames(F.pad(x, (0, self.model.region_width - x.shape[-1])), lengths) for x, lengths in standard]
        )


class CaptionedClassification(Classification):
    """Classifies an item together with one of its captions: a drawn one in training, and otherwise the first."""

    needs, predicts_from_captions = ("labels", "captions"), True

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        return super().forward(_with_caption(batch))

    def judge(self, batch: Batch) -> tuple[Tensor, Scored]:
        return super().judge(_with_caption(batch))


def _with_caption(batch: Batch) -> Batch:
    assert batch.captions is not None
    first = slice(None, None, len(batch.captions.lengths) // len(batch.labels))
    return batch._replace(inputs=batch.inputs | {CAPTION: rows_of(batch.captions, first)})


def _chance(like: Tensor) -> Tensor:
    return torch.rand(like.shape, device=like.device)
