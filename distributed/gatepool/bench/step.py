"""The training step alone, on batches that are already on the device."""

from contextlib import closing
from itertools import cycle

import torch
from torch.utils.flop_counter import FlopCounterMode

from gatepool.bench.hardware import limits, peak_gib
from gatepool.bench.timing import seconds_each
from gatepool.config import TrainConfig
from gatepool.data.loader import Loader
from gatepool.data.streams import MAIN, Streams
from gatepool.engine.stepper import Stepper
from gatepool.tasks import Task
from gatepool_kernels import use_backend

# Adam reads and writes a float32 weight and two moments; both passes read the weight in the working precision.
_UPDATE_BYTES, _WEIGHT_READS = 24, 2


def time_step(task: Task, loaders: dict[str, Loader], settings: TrainConfig, device: torch.device) -> dict[str, float]:
    task.prepare(loaders[MAIN].split)
    streams = Streams(loaders, settings)
    batches = streams.first(2)
    with FlopCounterMode(display=False) as counter, torch.no_grad(), use_backend("reference"):
        task(batches[0])
    operations = 3 * counter.get_total_flops() * settings.accumulate  # Going back costs twice the way forward.

    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    with closing(Stepper(task, settings, device)) as stepper:
        stepper.prepare(streams)
        rotation = cycle(batches)
        seconds = seconds_each(lambda: stepper.step([next(rotation)] * settings.accumulate, settings.lr), device)
    peak, dtype = peak_gib(device), torch.bfloat16 if stepper.bf16 else torch.float32
    bandwidth, throughput = limits(device, dtype)
    moved = (_UPDATE_BYTES + _WEIGHT_READS * dtype.itemsize) * stepper.update.own_weights
    return {
        "step_ms": 1e3 * seconds,
        "model_per_s": settings.batch / seconds,
        "peak_gib": peak,
        "share_of_memory_bandwidth": moved / seconds / bandwidth,
        "share_of_compute": operations / seconds / throughput,
    }
