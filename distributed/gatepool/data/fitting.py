"""What a run learns from its training samples before training."""

import numpy as np
import torch

from gatepool.config import InputConfig
from gatepool.data.dataset import Split
from gatepool.data.loader import Loader
from gatepool.schema import Schema

_MOST_SAMPLES = 4096


def fitted(schema: Schema, training: Split, config: InputConfig) -> Schema:
    if not schema.targets:
        return schema
    loader = Loader(
        training.subset(_MOST_SAMPLES), schema.model_copy(update={"modalities": {}}), config, torch.device("cpu")
    )
    batches = (read.batch for read in loader.whole(loader.partition(256)))
    values = np.concatenate([batch.targets for batch in batches if batch and batch.targets is not None], dtype=float)
    moments = zip(values.mean(0).tolist(), np.where(np.ptp(values, 0), values.std(0), 1).tolist(), strict=True)
    return schema.model_copy(update={"targets": dict(zip(schema.targets, moments, strict=True))})
