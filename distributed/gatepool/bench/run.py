"""Sets a benchmark up as training would be set up, and puts the figures together."""

import statistics
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gatepool.bench.data import time_data
from gatepool.bench.hardware import machine
from gatepool.bench.kernels import time_kernels
from gatepool.bench.step import time_step
from gatepool.bench.synthetic import write_synthetic
from gatepool.config import Config, load_config
from gatepool.config.tree import uses_bf16
from gatepool.data.loader import Loader
from gatepool.data.streams import MAIN
from gatepool.engine.planning import plan_run
from gatepool.engine.run import logged
from gatepool.engine.runtime import chosen_kernels, repeatable
from gatepool.engine.scoring import task_with
from gatepool.engine.training import train
from gatepool.errors import unknown
from gatepool.parallel import (
    gather_objects,
    join_ranks,
    local_device,
    local_rank,
    local_world_size,
    on_first_rank,
    rank,
    watching,
    world_size,
)

PARTS = ("kernels", "data", "step", "train")
_SYNTHETIC_SAMPLES = 2048
_TRAINING_SECONDS, _LAPS = 8, 6
_LONGEST_SECONDS = 3600


def benchmark(
    part: str, recipe: str | Path = "gated-netvlad-yt8m", settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Without `data` among the settings, the data is random and of YouTube-8M's shape. `out` is never written."""
    if part not in PARTS:
        raise unknown("benchmark", part, PARTS)
    config, device = load_config(recipe, {"data": "", **(settings or {}), "out": ""}), local_device()
    config = config.model_copy(update={"stages": config.stages[-1:]})
    last = config.stage_settings()[-1]
    join_ranks(even_alone=True)
    size = last.rank_batch(world_size())
    with watching(_LONGEST_SECONDS), _node_folder() as folder, chosen_kernels(config, device), repeatable():
        if not config.data:
            if local_rank() == 0:
                write_synthetic(folder, _SYNTHETIC_SAMPLES if part in ("data", "train") else 2 * size)
            gather_objects(None)
        config = config.model_copy(update={"data": config.data or str(folder), "out": str(folder / "run")})
        run, (stage,) = plan_run(config)
        loaders = {name: Loader(split, run.data_schema, config.input, device) for name, split in stage.streams.items()}
        loader = loaders[MAIN]

        results: dict[str, Any] = {"batch": last.batch}
        if part == "kernels":
            model = task_with(None, loader.schema, config, device).model
            batch = loader.read(next(loader.plans(0, 0, size, size)))
            results |= time_kernels(model, batch, device, uses_bf16(last.precision, device.type))
        if part in ("data", "train"):
            results |= time_data(loader, size)
        if part in ("step", "train"):
            results |= time_step(task_with(None, loader.schema, config, device), loaders, last, device)
        if part == "train":
            results |= _time_training(config, results)
    return results | machine(device)


@contextmanager
def _node_folder() -> Iterator[Path]:
    with ExitStack() as stack:
        own = stack.enter_context(TemporaryDirectory(prefix="gatepool-")) if local_rank() == 0 else ""
        yield Path(gather_objects(own)[rank() - local_rank()])
        gather_objects(None)


def _time_training(config: Config, measured: dict[str, Any]) -> dict[str, Any]:
    """`train` itself, for a few seconds, after its first lap."""
    expected = min(measured["model_per_s"], measured["decode_per_s"])
    lap = max(1, round(_TRAINING_SECONDS / _LAPS * expected / measured["batch"]))
    length = {"steps": _LAPS * lap, "log_every": lap, "validate_every": _LAPS * lap, "checkpoint_every": _LAPS * lap}
    train(config.model_copy(update={"stages": [(config.stages or [{}])[-1] | length]}))
    _, *laps = on_first_rank(lambda: logged(Path(config.out), "train"))

    rate = statistics.median(record["samples_per_s"] for record in laps)
    nodes = world_size() / local_world_size()
    stages = {"storage": "read_warm_per_s", "decoding": "decode_per_s", "model": "model_per_s"}
    # Decoding includes reading, so it is to blame only if reading alone is well ahead of it.
    slowest = min(stages, key=lambda name: measured[stages[name]] * (0.7 if name == "storage" else 1))
    return {
        "end_to_end_per_s": rate,
        "data_wait": statistics.median(record["data_wait"] for record in laps),
        "storage_needed_mb_per_s_per_node": measured["model_per_s"] * measured["bytes_per_sample"] / nodes / 1e6,
        "bottleneck": slowest,
        "bottleneck_when_cold": "storage" if measured["read_cold_per_s"] < expected else slowest,
    }
