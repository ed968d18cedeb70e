from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.config import Config
from gatepool.data.dataset import Split
from gatepool.data.words import Tokeniser, as_sentence, words_of
from gatepool.errors import GatepoolError
from gatepool.metrics.captions import caption_metrics
from gatepool.metrics.captions.meteor import meteor
from gatepool.metrics.captions.ngrams import CiderD
from gatepool.metrics.captions.rouge import rouge_l
from gatepool.models.captioning.base import Captioner, Memory, Steps, stacked
from gatepool.models.captioning.decoding import beam_search, draw_words, sample
from gatepool.models.frames import trimmed
from gatepool.parallel import max_over_ranks, on_first_rank, sum_over_ranks, world_size
from gatepool.schema import CAPTION, END, PAD, SPECIAL_WORDS, START, Schema
from gatepool.tasks.base import Scored, Task

_MOST_OWN_WORDS = 0.5
_SAMPLES_AT_ONCE = 4096


class Describing(Task):
    """Any model that answers with a sentence. `score` also gives its `log_probability`."""

    metrics = ("cider", "bleu1", "bleu2", "bleu3", "bleu4", "rouge_l")
    needs: ClassVar[tuple[str, ...]] = ("captions",)
    error_name = "1 less ROUGE-L"

    @abstractmethod
    def sentences(self, scored: Scored) -> list[list[str]]:
        """The words for each row."""

    def depth(self, samples: int) -> int:
        return 0

    def summarise(self, scored: Scored, captions: list[list[str]], thoroughly: bool) -> dict[str, float]:
        said, wanted = self.sentences(scored), [list(map(words_of, own)) for own in captions]
        return on_first_rank(lambda: caption_metrics(said, wanted) | (meteor(said, wanted) if thoroughly else {}))

    def errors(self, scored: Scored, captions: list[list[str]]) -> Tensor:
        pairs = zip(self.sentences(scored), captions, strict=True)
        return torch.tensor([1 - rouge_l(said, list(map(words_of, wanted))) for said, wanted in pairs])

    def predictions(self, scored: Scored, top: int) -> list[dict[str, Any]]:
        rows = zip(self.sentences(scored), scored["log_probability"].tolist(), strict=True)
        return [{"caption": as_sentence(words), "log_probability": score} for words, score in rows]


class Captioning(Describing):
    """Each next word of the references, averaged over the global batch's words."""

    model: Captioner

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        if not isinstance(model, Captioner):
            raise GatepoolError(f"{config.model.name} writes no captions")
        if model.words.count == len(SPECIAL_WORDS):
            raise GatepoolError("no word occurs often enough in the training captions: lower input.text.min_count")
        self._config = config

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.captions is not None
        settings, memory = self._config.model, self.model.remember(batch.inputs)
        text = trimmed(batch.captions, max(2, int(max_over_ranks(batch.captions.lengths.max()))))
        tokens, real = (each.view(len(batch.labels), -1, text.extent) for each in (text.values, text.mask))
        steps, real = self._read(tokens[..., :-1], memory), real[..., 1:]

        # Torch also gives the right word a share of the smoothing.
        smoothing = settings.label_smoothing * self.model.words.count / (self.model.words.count - 1)
        logits = self.model.words.logits(steps.hidden[real]).float()
        total = F.cross_entropy(logits, tokens[..., 1:][real], reduction="sum", label_smoothing=smoothing)
        losses = {"words": _for_each_word(total, real)}
        if steps.attention is not None and settings.coverage:
            weights = steps.attention * real[..., None]
            regions = (weights > 0).any(2)
            gaps = ((1 - weights.sum(2)).square() * regions).sum(-1) / regions.sum(-1).clamp(min=1)
            losses["coverage"] = settings.coverage * _for_each_word(gaps.sum(), real)
        return losses

    def score(self, batch: Batch, top: int | None) -> Scored:
        memory, settings = self.model.remember(batch.inputs), self._config.decode
        if settings.temperature:
            tokens, scores = (
                each[:, 0] for each in sample(self.model, memory, settings.words, 1, settings.temperature)
            )
            scores = scores.sum(-1)
        else:
            tokens, scores = beam_search(self.model, memory, settings.words, settings.beam)
        scored = {"tokens": tokens, "log_probability": scores}
        if top:
            read = F.pad(tokens[:, None, :-1], (1, 0), value=START)
            if (attention := self.model.advance(read, self.model.start(memory, 1), memory).attention) is not None:
                scored["attention"] = attention[:, 0]
        return scored

    def sentences(self, scored: Scored) -> list[list[str]]:
        tokeniser = self._tokeniser()
        return [tokeniser.words(each for each in row if each not in (PAD, END)) for row in scored["tokens"].tolist()]

    def _tokeniser(self) -> Tokeniser:
        assert self.schema.captions is not None
        return Tokeniser(self.schema.captions, self._config.input.text.tokens)

    def _read(self, tokens: Tensor, memory: Memory) -> Steps:
        """With scheduled sampling, some of the words that the model reads are drawn from its own predictions."""
        model, rise = self.model, self._config.model.scheduled_sampling
        state, share = model.start(memory, tokens.shape[1]), rise and min(_MOST_OWN_WORDS, rise * int(self.epoch))
        if not share:
            return model.advance(tokens, state, memory)
        steps = [model.advance(tokens[..., :1], state, memory)]
        for word in tokens.split(1, -1)[1:]:
            own = torch.rand(word.shape, device=word.device) < share
            with torch.no_grad():
                word = word.masked_scatter(own, draw_words(model.words.logits(steps[-1].hidden[own]).float()))
            steps.append(model.advance(word, steps[-1].state, memory))
        return stacked(steps)


class SelfCritical(Captioning):
    """Sampled sentences are made likelier as far as their CIDEr-D beats the model's own usual score."""

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        if config.model.baseline == "samples" and config.input.text.captions < 2:
            raise GatepoolError("with input.text.captions=1 there are no other samples: set model.baseline=greedy")

    def prepare(self, training: Split) -> None:
        """The end token counts as a word, or sentences would learn to stop in the middle."""
        self._rows, tokeniser, references = np.unique(training.rows), self._tokeniser(), []
        for start in range(0, len(self._rows), _SAMPLES_AT_ONCE):
            texts = training.index.texts(CAPTION, self._rows[start : start + _SAMPLES_AT_ONCE])
            encoded = zip(*tokeniser.encode([text for own in texts for text in own]), strict=True)
            sentences = (tokens[1:length].tolist() for tokens, length in encoded)
            references += [[next(sentences) for _ in own] for own in texts]
        self._cider = CiderD(references)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.rows is not None
        model, steps, drawn = self.model, self._config.decode.words, self._config.input.text.captions
        tokens, log_probabilities = sample(model, model.remember(batch.inputs), steps, drawn, 1, every_step=True)
        rewards = self._rewards(tokens, batch.rows)
        if self._config.model.baseline == "greedy":
            with torch.no_grad(), _evaluating(model):
                greedy, _ = sample(model, model.remember(batch.inputs), steps, every_step=True)
            advantages = rewards - self._rewards(greedy, batch.rows)
        else:
            advantages = rewards - (rewards.sum(1, keepdim=True) - rewards) / (drawn - 1)
        return {"self_critical": _for_each_word(-(advantages * log_probabilities.sum(-1)).sum(), tokens != PAD)}

    def _rewards(self, tokens: Tensor, rows: Tensor) -> Tensor:
        sentences = [[each for each in row if each != PAD] for row in tokens.flatten(0, 1).tolist()]
        items = self._rows.searchsorted(rows.numpy(force=True)).repeat(tokens.shape[1])
        return torch.tensor(self._cider.scores(sentences, items), dtype=torch.float32, device=rows.device).view(
            len(rows), -1
        )


def _for_each_word(total: Tensor, real: Tensor) -> Tensor:
    """Over all ranks' words, so that the average of their gradients is one process's."""
    return total * world_size() / sum_over_ranks(real.sum()).clamp(min=1)


@contextmanager
def _evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        for module, training in modes.items():
            module.training = training
