"""The log's first lines: what will run, so that nothing falls back in silence."""

import torch

from gatepool.config import TrainConfig
from gatepool.data.loader import Loader
from gatepool.engine.runtime import device_name
from gatepool.engine.stepper import Stepper
from gatepool.parallel import world_size
from gatepool.schema import Schema
from gatepool_kernels import backend_for


def describe_path(stepper: Stepper, settings: TrainConfig, loader: Loader, device: torch.device) -> str:
    parts = [
        f"{world_size()} x {device_name(device)}",
        torch.distributed.get_backend(),
        f"DeepSpeed ZeRO-{settings.zero}",
        "bf16" if stepper.bf16 else "fp32",
        f"kernels: {backend_for(device)}",
        f"decoding: {' and '.join(loader.decoders()) or 'none needed'}",
        f"CUDA graphs: {'on' if stepper.graphs else 'off'}",
        f"wide layers: {len(stepper.wide)}",
    ]
    return ", ".join(parts)


def describe_job(weights: int, schema: Schema, training: Loader, validation: Loader) -> str:
    outputs = f"{schema.outputs:,} {'targets' if schema.targets else 'classes'}"
    if schema.captions and not schema.slots:
        outputs = f"captions from {schema.captions.width:,} tokens"
    return (
        f"{weights:,} parameters; {', '.join(schema.modalities)} -> {outputs}; "
        f"{len(training.split):,} samples an epoch, {len(validation.split):,} for validation"
    )
