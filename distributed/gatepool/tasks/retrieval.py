import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gatepool.batch import Batch, Frames, mean
from gatepool.config import Config
from gatepool.data.words import Tokeniser
from gatepool.errors import GatepoolError
from gatepool.metrics.retrieval import retrieval_metrics
from gatepool.models.frames import trimmed, unit
from gatepool.models.retrieval.matchers import Matcher
from gatepool.models.retrieval.pairs import Scorer
from gatepool.parallel import alone, rank, world_size
from gatepool.schema import Schema
from gatepool.tasks.base import Scored, Task
from gatepool.tasks.negatives import GlobalBatch, all_negatives, four_way_choice, hardest_negatives

log = logging.getLogger(__name__)


class Retrieval(Task):
    """The hinge loss on the hardest negatives. A model is a `Matcher`, or holds several whose scores are averaged."""

    metrics = ("rsum", *(f"{direction}_r{depth}" for direction in ("i2t", "t2i") for depth in (1, 5, 10)))
    needs, couples_samples, counts_nan_as_wrong = ("captions",), True, True
    error_name = "items that its first caption prefers"

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        self.matchers = {name: each for name, each in model.named_modules() if isinstance(each, Matcher)}
        if not self.matchers or config.input.text.captions != 1:
            raise GatepoolError("retrieval needs a retrieval model, and input.text.captions=1")
        self._margin, self._most_tokens = config.model.margin, config.input.text.tokens

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.captions is not None
        assert batch.rows is not None
        losses, text = {}, trimmed(batch.captions)
        for name, matcher in self.matchers.items():
            everyones = GlobalBatch.of(matcher.items(batch.inputs), matcher.captions(text), batch.rows)
            losses[name or "matching"] = self.loss(matcher.scorer, everyones)
        return losses

    def loss(self, scorer: Scorer, batch: GlobalBatch) -> Tensor:
        return hardest_negatives(scorer, batch, self._margin)

    def score(self, batch: Batch, top: int | None) -> Scored:
        """The encoded items. Pairs are scored once all are known."""
        scored: Scored = {}
        for name, matcher in self.matchers.items():
            items = matcher.items(batch.inputs)
            scored |= {f"{name}/values": items.dense(), f"{name}/lengths": items.lengths}
        return scored

    def own_scores(self, scored: Scored, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """This rank's share of the texts, and their scores [texts, items]. Ranks take turns at the same tiles."""
        assert self.schema.captions is not None
        tokeniser, device = Tokeniser(self.schema.captions, self._most_tokens), self.epoch.device
        by_length = torch.from_numpy(np.argsort(list(map(len, texts)), kind="stable"))
        at_once = min(matcher.scorer.captions_at_once for matcher in self.matchers.values())
        tiles = by_length.split(at_once)[rank() :: world_size()] if texts else ()
        own, members = torch.cat([by_length[:0], *tiles]), list(self._encoded(scored))
        scores = torch.zeros(len(own), len(members[0][1].values), device=device)
        for tile, rows in zip(tiles, scores.split(at_once), strict=False):
            text = Frames(*(torch.from_numpy(each).to(device) for each in tokeniser.encode([texts[n] for n in tile])))
            for matcher, items in members:
                rows += matcher.scorer.all_scores(items, matcher.captions(text)) / len(members)
        return own, scores

    def summarise(self, scored: Scored, captions: list[list[str]], thoroughly: bool) -> dict[str, float]:
        own, scores = self.own_scores(scored, [text for each in captions for text in each])
        if scores.sum().isnan():
            log.warning("some of the model's scores are NaN, and count as wrong")
        owners = torch.arange(len(captions)).repeat_interleave(torch.tensor(list(map(len, captions))))
        return retrieval_metrics(scores, owners[own].to(scores.device))

    def errors(self, scored: Scored, captions: list[list[str]]) -> Tensor:
        with alone():
            own, scores = (each.cpu() for each in self.own_scores(scored, [each[0] for each in captions]))
        return (~(scores < scores.gather(1, own[:, None]))).sum(1)[own.argsort()] - 1

    def embeddings(self, scored: Scored) -> Tensor:
        """The direction of each item's mean. Only for VSE++ is that all that its scores depend on."""
        return unit(torch.cat([unit(mean(items)) for _, items in self._encoded(scored)], 1))

    def predictions(self, scored: Scored, top: int) -> list[dict[str, Any]]:
        return [{"embedding": each} for each in self.embeddings(scored).tolist()]

    def _encoded(self, scored: Scored) -> Iterator[tuple[Matcher, Frames]]:
        for name, matcher in self.matchers.items():
            yield matcher, Frames(*(scored[f"{name}/{part}"].to(self.epoch.device) for part in ("values", "lengths")))


class SummedRetrieval(Retrieval):
    """The hinge on every negative. Untrained scores are all alike, and the hardest negatives can keep them so."""

    def loss(self, scorer: Scorer, batch: GlobalBatch) -> Tensor:
        return all_negatives(scorer, batch, self._margin)


class ChoiceRetrieval(Retrieval):
    """For a model too costly to score every pair in training."""

    def loss(self, scorer: Scorer, batch: GlobalBatch) -> Tensor:
        return four_way_choice(scorer, batch)
