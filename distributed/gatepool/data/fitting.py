"""What a run learns from its training samples before training."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from gatepool.config import InputConfig
from gatepool.data.dataset import Split
from gatepool.data.loader import Loader
from gatepool.data.words import with_vocabulary
from gatepool.schema import Modality, Schema

_MOST_TARGETS, _MOST_TEXTS, _TEXTS_AT_ONCE = 4096, 1_000_000, 10_000


def with_target_moments(schema: Schema, training: Split, config: InputConfig) -> Schema:
    if not schema.targets:
        return schema
    only_targets = schema.model_copy(update={"modalities": {}, "captions": None})
    loader = Loader(training.subset(_MOST_TARGETS), only_targets, config, torch.device("cpu"))
    batches = (read.batch for read in loader.whole(loader.partition(256)))
    values = np.concatenate([batch.targets for batch in batches if batch and batch.targets is not None], dtype=float)
    moments = zip(values.mean(0).tolist(), np.where(np.ptp(values, 0), values.std(0), 1).tolist(), strict=True)
    return schema.model_copy(update={"targets": dict(zip(schema.targets, moments, strict=True))})


def slot_words(training: Split) -> dict[str, list[str]]:
    filled = training.slots()
    return {slot: sorted({own.get(slot, "") for own in filled}) for slot in filled[0]}


def with_training_words(name: str, modality: Modality, training: Sequence[Split], config: InputConfig) -> Modality:
    """One vocabulary for all these splits."""

    def texts() -> Iterator[str]:
        for split in training:
            rows = split.subset(_MOST_TEXTS).rows
            for start in range(0, len(rows), _TEXTS_AT_ONCE):
                yield from (text for own in split.index.texts(name, rows[start:][:_TEXTS_AT_ONCE]) for text in own)

    return with_vocabulary(modality, texts(), config.text)
