import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gatepool.batch import Batch
from gatepool.config import Config
from gatepool.data.dataset import Split
from gatepool.data.words import words_of
from gatepool.errors import unknown
from gatepool.models.captioning.factor_graph import FactorGraph, best_chain
from gatepool.schema import Schema
from gatepool.tasks.base import Scored
from gatepool.tasks.captioning import Describing


class SlotFilling(Describing):
    """Each label column is a slot, and a blank cell is a word too: it leaves the slot's phrase out."""

    needs = ("captions", "slots")
    model: FactorGraph
    words: Tensor

    def __init__(self, model: nn.Module, schema: Schema, config: Config) -> None:
        super().__init__(model, schema, config)
        for name in config.model.template.keys() - schema.slots.keys():
            raise unknown("slot in model.template", name, schema.slots)
        self._phrases = [
            [words_of(config.model.template.get(slot, "{}").replace("{}", word)) if word else [] for word in words]
            for slot, words in schema.slots.items()
        ]

    def prepare(self, training: Split) -> None:
        ids = {slot: {word: number for number, word in enumerate(words)} for slot, words in self.schema.slots.items()}
        filled = torch.tensor([[ids[slot][own.get(slot, "")] for slot in ids] for own in training.slots()])
        self.model.count_pairs(filled)
        by_row = torch.zeros(len(training.index), len(ids), dtype=torch.int64)
        by_row[training.rows] = filled
        self.register_buffer("words", by_row.to(self.epoch.device), persistent=False)

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        assert batch.rows is not None
        return {"slots": torch.stack(list(map(F.nll_loss, self.model(batch.inputs), self.words[batch.rows].T))).sum()}

    def score(self, batch: Batch, top: int | None) -> Scored:
        words, total = best_chain(self.model(batch.inputs), self.model.pairs)
        return {"words": words, "log_probability": total}

    def sentences(self, scored: Scored) -> list[list[str]]:
        rows = scored["words"].tolist()
        return [[word for own, number in zip(self._phrases, row, strict=True) for word in own[number]] for row in rows]
