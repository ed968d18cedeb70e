from torch import Tensor, nn

from gatepool.batch import Frames, mean
from gatepool.config import Config
from gatepool.models.encoders import encoder_for
from gatepool.models.frames import last, unit
from gatepool.models.inputs import Elements
from gatepool.models.retrieval.attention import Cosine, IterativeAttention, StackedAttention
from gatepool.models.retrieval.pairs import Scorer
from gatepool.models.retrieval.reasoning import AttentionFiltration, GlobalVector, GraphReasoning
from gatepool.models.text import WordGRU
from gatepool.schema import CAPTION, Schema


class Matcher(nn.Module):
    """Encodes items and captions apart, each once. Its scorer compares what it gives."""

    task = "retrieval"
    capturable = widens = False
    scorer: Scorer

    def items(self, inputs: dict[str, Frames]) -> Frames:
        raise NotImplementedError

    def captions(self, text: Frames) -> Frames:
        raise NotImplementedError


class _Embedding(Matcher):
    """Unit vectors for regions and for words, in one space."""

    def __init__(self, schema: Schema, config: Config, scorer: Scorer, *, pooled: bool = False) -> None:
        super().__init__()
        assert schema.captions is not None
        self.scorer, self.regions, width = scorer, Elements(schema, config, pooled=pooled), config.model.width
        if CAPTION in config.model.encoders:
            self.words = encoder_for(CAPTION, schema.captions, config)
        else:
            self.words = WordGRU(schema.captions, config, both_ways=not pooled)
        self.projection = nn.Identity() if isinstance(self.words, WordGRU) else nn.Linear(self.words.width, width)

    def items(self, inputs: dict[str, Frames]) -> Frames:
        return _unit(self.regions(inputs))

    def captions(self, text: Frames) -> Frames:
        return _unit(self.word_states(text))

    def word_states(self, text: Frames) -> Frames:
        words = self.words(text)
        return Frames(self.projection(words.values), words.lengths)


def _unit(frames: Frames) -> Frames:
    return Frames(unit(frames.dense()), frames.lengths)


def _single(vectors: Tensor, frames: Frames) -> Frames:
    return Frames(unit(vectors)[:, None], frames.lengths.clamp(max=1))


class VSEPlusPlus(_Embedding):
    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__(schema, config, Cosine(), pooled=True)

    def items(self, inputs: dict[str, Frames]) -> Frames:
        return _single(mean(modalities := self.regions(inputs)), modalities)

    def captions(self, text: Frames) -> Frames:
        states = self.word_states(text)
        return _single((last if isinstance(self.words, WordGRU) else mean)(states), states)


class SCAN(_Embedding):
    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__(schema, config, StackedAttention(config.model))


class IMRAM(_Embedding):
    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__(schema, config, IterativeAttention(config.model))


class SGR(_Embedding):
    reader: type[GraphReasoning | AttentionFiltration] = GraphReasoning

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__(schema, config, self.reader(config.model))
        self.whole_item, self.whole_caption = (GlobalVector(config.model, normed) for normed in (True, False))

    def items(self, inputs: dict[str, Frames]) -> Frames:
        encoded: Frames = self.whole_item(super().items(inputs))
        return encoded

    def captions(self, text: Frames) -> Frames:
        encoded: Frames = self.whole_caption(super().captions(text))
        return encoded


class SAF(SGR):
    reader = AttentionFiltration


class SGRAF(nn.Module):
    """The two share nothing and have a loss each, so they train as they would apart. Their scores are averaged."""

    task = "retrieval"

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        self.sgr, self.saf = SGR(schema, config), SAF(schema, config)
