import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.config import Config
from gatepool.metrics.classification import TOP, Ranking, classification_metrics, hits_of, rank
from gatepool.metrics.multi_label import multi_label_metrics
from gatepool.metrics.per_class import USUAL_THRESHOLD, class_scores, fit_thresholds
from gatepool.models.output import Output
from gatepool.schema import NO_LABEL, Schema
from gatepool.tasks.base import Scored, Task, details_of, means_of
from gatepool_kernels import cross_entropy

_MOST_SCORES = 2**26
_CHOSEN = "chosen"


class Classification(Task):
    """Any number of labels a sample. The model gives [batch, classes] probabilities, or an `Output`.

    Logits are a softmax's where every training sample has one label, and otherwise each class's own sigmoid's.
    """

    metrics = ("gap", "hit_at_1", "perr", "map")
    costly_metrics = ("micro_f1", "macro_f1", "average_precision", "example_auc", "macro_auc", "micro_auc")
    error_name = "best wrong score less worst right one"
    untrained: Tensor

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        self.register_buffer("untrained", torch.tensor(schema.class_counts) == 0, persistent=False)
        self.exclusive = schema.has_one_label

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        output = self.model(batch.inputs)
        if isinstance(output, Output):
            return {"cross_entropy": self.sample_losses(output.logits, batch.labels).mean()}
        return {"cross_entropy": cross_entropy(output.float(), batch.labels)}

    def sample_losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """For [batch, ..., classes] logits, summed over the classes."""
        logits, truth = logits.float(), self.truth(labels, logits)
        if self.exclusive:
            return -(truth * logits.log_softmax(-1)).sum(-1)
        return F.binary_cross_entropy_with_logits(logits, truth, reduction="none").sum(-1)

    def truth(self, labels: Tensor, like: Tensor) -> Tensor:
        """Ones for the labels, in the shape of [batch, ..., classes] logits."""
        marks = (labels[..., None] == torch.arange(like.shape[-1], device=labels.device)).any(1).float()
        return marks.view(len(marks), *[1] * (like.dim() - 2), -1).expand(like.shape)

    def as_probabilities(self, logits: Tensor) -> Tensor:
        return logits.float().softmax(-1) if self.exclusive else logits.float().sigmoid()

    def judge(self, batch: Batch) -> tuple[Tensor, Scored]:
        """Probabilities, and the model's details."""
        output = self.model(batch.inputs)
        return (
            (self.as_probabilities(output.logits), output.details)
            if isinstance(output, Output)
            else (output.float(), {})
        )

    def depth(self, samples: int) -> int | None:
        return self.schema.outputs if samples * self.schema.outputs <= _MOST_SCORES else None

    def score(self, batch: Batch, top: int | None) -> Scored:
        """A class with no training sample is never predicted, so its labels count as misses."""
        probabilities, details = self.judge(batch)
        probabilities = probabilities.masked_fill(self.untrained, -math.inf)
        scored = rank(probabilities, batch.labels, top or TOP)._asdict() | details
        if top and self.thresholds:
            passed = probabilities >= probabilities.new_tensor(self.thresholds)
            if self.schema.has_one_label:
                passed &= F.one_hot(probabilities.argmax(1), passed.shape[1]).bool()
            best = probabilities.masked_fill(~passed, -math.inf).topk(int(passed.sum(1).max()))
            scored[_CHOSEN] = (best.indices + 1) * (best.values > -math.inf)  # Zero is the padding.
        return scored

    def summarise(self, scored: Scored, captions: list[list[str]], thoroughly: bool) -> dict[str, float]:
        ranking, details = _apart(scored)
        metrics = classification_metrics(ranking) | (multi_label_metrics(ranking) if thoroughly else {})
        return metrics | means_of(details)

    def predictions(self, scored: Scored, top: int) -> list[dict[str, Any]]:
        (ranking, details), names = _apart(scored), self.schema.classes.names
        chosen = scored[_CHOSEN].tolist() if _CHOSEN in scored else None
        rows = zip(ranking.classes[:, :top].tolist(), ranking.scores[:, :top].tolist(), strict=True)
        return [
            {
                "labels": [
                    {"label": names[number], "id": number, "score": score}
                    for number, score in zip(classes, scores, strict=True)
                    if score > -math.inf
                ],
                **({} if chosen is None else {_CHOSEN: [names[number - 1] for number in chosen[row] if number]}),
                **details_of(details, row),
            }
            for row, (classes, scores) in enumerate(rows)
        ]

    def fit_thresholds(self, scored: Scored) -> list[float]:
        ranking, _ = _apart(scored)
        return fit_thresholds(
            ranking.first(1) if self.schema.has_one_label else ranking.shortened(), self.schema.outputs
        )

    def errors(self, scored: Scored, captions: list[list[str]]) -> Tensor:
        ranking = _apart(scored)[0].shortened()
        scores, hits = ranking.scores.clamp(min=0), torch.from_numpy(hits_of(ranking))
        counts = (ranking.labels != NO_LABEL).sum(1)
        worst_right = scores.masked_fill(~hits, 1).amin(1) * (hits.sum(1) == counts)
        return scores.masked_fill(hits, 0).amax(1) - worst_right.masked_fill(counts == 0, USUAL_THRESHOLD)

    def class_table(self, scored: Scored) -> list[dict[str, Any]]:
        """A row for each class that occurs or is predicted."""
        thresholds = self.thresholds or [USUAL_THRESHOLD] * self.schema.outputs
        columns = class_scores(_apart(scored)[0], thresholds, one_label=self.schema.has_one_label)
        return [
            {"class": name, **{key: own[n].item() for key, own in columns.items()}, "threshold": thresholds[n]}
            for n, name in enumerate(self.schema.classes.names)
            if columns["labels"][n] or columns["predicted"][n]
        ]


def _apart(scored: Scored) -> tuple[Ranking, Scored]:
    details = {name: values for name, values in scored.items() if name != _CHOSEN}
    return Ranking(*map(details.pop, Ranking._fields)), details
