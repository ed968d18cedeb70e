import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Frames, mean
from gatepool.config import Config
from gatepool.errors import GatepoolError
from gatepool.models.frames import attended, joined, trimmed, with_first
from gatepool.models.inputs import Elements
from gatepool.models.output import Output, output_layer
from gatepool.models.pretrained.encoders import PretrainedText
from gatepool.models.retrieval.matchers import Matcher
from gatepool.models.vilbert.streams import EPS, Streams, linear
from gatepool.schema import BOXES, CAPTION, DETECTIONS, Schema

_WHOLE_PICTURE = (0, 0, 1, 1, 1)


class ViLBERT(Matcher):
    task = "retrieval-by-choice"
    scorer: Streams

    def __init__(self, schema: Schema, config: Config) -> None:
        super().__init__()
        model, captions = config.model, schema.captions
        if not (captions and captions.pretrained and captions.pretrained.config["model_type"] in ("bert", "roberta")):
            raise GatepoolError("ViLBERT's text stream is a BERT or RoBERTa: name one as model.encoders.caption")
        self.text, self.regions = PretrainedText(captions, model.finetune), Elements(schema, config)
        bert, layers = self.text.pretrained.config, list(self.text.pretrained.encoder.layer)
        if model.layers > len(layers):
            raise GatepoolError(f"ViLBERT needs model.layers of at most {len(layers)}")
        self._early_layers = layers[: -model.layers]
        self._in_grid = {name: each.is_grid for name, each in schema.modalities.items()}
        self.boxes, self.norm = linear(len(_WHOLE_PICTURE), model.width), nn.LayerNorm(model.width, EPS)
        self.dropout = nn.Dropout(model.dropout)
        self.scorer = Streams(layers[-model.layers :], bert.hidden_size, bert.intermediate_size, model)

        self.word_head = _transform(bert.hidden_size)
        self.word_bias = nn.Parameter(torch.zeros(bert.vocab_size))
        detections = schema.modalities.get(DETECTIONS)
        self.region_width = (detections and detections.width) or max(self.regions.inputs.widths.values())
        self.region_head = nn.Sequential(_transform(model.width), linear(model.width, self.region_width))
        if schema.outputs:
            self.classifier = output_layer(model.width, schema)

    def forward(self, inputs: dict[str, Frames]) -> Output:
        return Output(self.classifier(self.scorer.join(self.items(inputs), self.captions(inputs[CAPTION]))[2]))

    def items(self, inputs: dict[str, Frames]) -> Frames:
        return self.embed(self.regions.inputs(inputs), inputs.get(BOXES))

    def embed(self, features: dict[str, Frames], boxes: Frames | None, hidden: Tensor | None = None) -> Frames:
        """`hidden` regions keep only their places. The first token is their mean after that, so it gives none away."""
        regions = self.regions.project(features)
        if hidden is not None:
            regions = regions._replace(values=regions.values.masked_fill(hidden[..., None], 0))
        places = joined([self._places(name, each, boxes) for name, each in features.items()])
        tokens = with_first(mean(regions), regions)
        places = with_first(places.values.new_tensor(_WHOLE_PICTURE).expand(len(places.values), -1), places)
        return tokens._replace(values=self.dropout(self.norm(tokens.values + self.boxes(places.values))))

    def captions(self, text: Frames) -> Frames:
        text = trimmed(text)
        words = self.text.pretrained.embeddings(input_ids=text.values)
        for layer in self._early_layers:
            words = layer(words, attended(text))
        return text._replace(values=words)

    def word_logits(self, words: Tensor) -> Tensor:
        return F.linear(self.word_head(words), self.text.pretrained.embeddings.word_embeddings.weight, self.word_bias)

    def _places(self, name: str, frames: Frames, boxes: Frames | None) -> Frames:
        """Without a detector's boxes, a grid's cells are boxes, and frames are strips from left to right."""
        if boxes is not None and boxes.values.shape[1:] == (frames.extent, len(_WHOLE_PICTURE)):
            return Frames(boxes.dense(), frames.lengths)
        number, count = torch.arange(frames.extent, device=frames.lengths.device), frames.lengths.clamp(min=1)[:, None]
        across = torch.full_like(count, math.isqrt(frames.extent)) if self._in_grid[name] else count
        down = (count / across).ceil()
        left, top = number % across / across, number // across / down
        sides = torch.broadcast_tensors(left, top, left + 1 / across, top + 1 / down, 1 / (across * down))
        return Frames(torch.stack(sides, -1), frames.lengths)


def _transform(width: int) -> nn.Module:
    return nn.Sequential(linear(width, width), nn.GELU(), nn.LayerNorm(width, EPS))
