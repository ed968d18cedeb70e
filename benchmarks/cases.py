"""One measurement each, of gatepool or of a baseline. `speed` runs every one in a process of its own."""

import contextlib
import io
import json
import shutil
import subprocess
import sys
import time
from collections import deque
from functools import partial
from itertools import islice
from pathlib import Path

import torch

import gatepool
from benchmarks.baselines import dali_pipeline, plain_decoding, plain_netvlad, plain_pipeline
from benchmarks.steps import step_times
from gatepool.batch import Frames
from gatepool.bench.hardware import machine
from gatepool.bench.kernels import forward_and_back, graphed
from gatepool.bench.timing import seconds_each
from gatepool.config import InputConfig, ModelConfig, load_config
from gatepool.data.loader import Loader
from gatepool.engine.run import logged
from gatepool.engine.scoring import task_with
from gatepool.models.pooling import NetVLAD
from gatepool.parallel import join_ranks, local_device, own_cores
from gatepool_kernels import use_backend

DEVICE = local_device()
ON_GPU = DEVICE.type == "cuda"
RECIPE = "gated-netvlad-yt8m"


def describe() -> dict:
    return machine(DEVICE)


def plain_part(part: str, mode: str, batch: int) -> dict:
    return plain_netvlad.measure(part, mode, batch, DEVICE.type)


def our_bench(part: str, batch: int, data: str | None = None) -> dict:
    return gatepool.benchmark(part, RECIPE, {"train.batch": batch} | ({"data": data} if data else {}))


def stock_pipeline(folder: str, batch: int, steps: int, loader_only: bool) -> dict:
    workers = own_cores() if loader_only else max(1, own_cores() - 2)
    sys.argv = ["", folder, f"--workers={workers}", f"--batch={batch}", f"--steps={steps}"]
    sys.argv += ["--loader-only"] * loader_only
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        plain_pipeline.main()
    return {"per_s": json.loads(printed.getvalue().splitlines()[-1])["videos_per_s"]}


def dali(folder: str, batch: int, steps: int, loader_only: bool) -> dict:
    measure = dali_pipeline.loader_rate if loader_only else dali_pipeline.training_rate
    return {"per_s": measure(Path(folder), batch, own_cores(), steps, DEVICE.type)}


def plain_clips(folder: str, compressed: bool, batch: int, steps: int) -> dict:
    return {"per_s": plain_decoding.clips_per_s(Path(folder), compressed, batch, own_cores(), steps, DEVICE.type)}


def our_batches(folder: str, batch: int, config: InputConfig, modalities: list[str] | None):
    loader = Loader.for_training(folder, modalities, config, DEVICE)
    return contextlib.closing(loader.shuffled(0, 0, batch, batch))


def our_loader(folder: str, batch: int, steps: int, modalities: list[str] | None = None, nvdec: bool = False) -> dict:
    """Timed by the function that times the baselines' loaders."""
    pictures = {"frames": plain_decoding.FRAMES, "size": plain_decoding.SIZE, "zoom": 1, "nvdec": nvdec}
    config = InputConfig.model_validate({"features": {"resample": True}, "pictures": pictures})
    with our_batches(folder, batch, config, modalities) as batches:
        return {"per_s": plain_pipeline.videos_per_s(batches, lambda *_: None, batch, steps)}


def pooling_shape(batch: int, frames: int, width: int, clusters: int, kind: str) -> dict:
    """Ours beside the baseline's NetVLAD, compiled. On ragged lengths the baseline is spared the masks."""
    torch.manual_seed(0)
    with DEVICE:
        ours, norm = NetVLAD({"x": width}, ModelConfig(clusters=[clusters])), torch.nn.BatchNorm1d(width)
        plain = torch.nn.ModuleList([norm, plain_netvlad.NetVLAD(width, clusters)])
        values, upstream = torch.randn(batch, frames, width), torch.randn(batch, ours.width)
        lengths = torch.randint(1, frames + 1, (batch,)) if kind == "ragged" else torch.full((batch,), frames)
    values = (values.bfloat16() if kind == "bf16" else values).requires_grad_(kind == "input gradient")
    compiled = torch.compile(lambda x: plain[1](norm(x.flatten(0, 1)).view(x.shape)), dynamic=False)

    def work(module, forward):
        if kind == "evaluation":
            module.eval()
            return torch.no_grad()(forward)
        return forward_and_back(module, forward, upstream, DEVICE, ON_GPU or kind == "bf16")

    our_work = work(ours, lambda: ours({"x": Frames(values, lengths)}))
    with use_backend("reference"):
        expected = our_work().double()
    error = float((our_work() - expected).norm() / expected.norm())
    assert error < 0.02, f"the kernels differ from their reference by {error}"
    plain_work = work(plain, lambda: compiled(values))
    times = (1e3 * seconds_each(graphed(each, DEVICE), DEVICE, 0.5) for each in (our_work, plain_work))
    return dict(zip(("ms", "baseline_ms"), times, strict=True))


def whole_model(folder: str, recipe: str, batch: int, training: bool) -> dict:
    """A step, or the scoring of a batch, beside the same model's reference form under torch.compile."""
    if training:
        join_ranks(even_alone=True)
        times = step_times(recipe, folder, batch)
        return {"ms": times["ms"], "baseline_ms": times["compiled_ms"]}
    config = load_config(recipe, {"data": folder, "out": ""})
    loader = Loader.for_training(folder, None, config.input, DEVICE)
    inputs, model = (
        loader.read((loader.split.rows[:batch], None)).inputs,
        task_with(None, loader.schema, config, DEVICE).model.eval(),
    )
    with torch.no_grad():
        with use_backend("reference"):
            baseline = seconds_each(partial(torch.compile(model, dynamic=False), inputs), DEVICE)
        return {"ms": 1e3 * seconds_each(partial(model, inputs), DEVICE), "baseline_ms": 1e3 * baseline}


def start_up(folder: str, out: str) -> dict:
    """From typing `gatepool train` to the end of its first step."""
    start = time.time()
    command = [
        sys.executable,
        "-m",
        "gatepool_launch",
        "train",
        RECIPE,
        f"data={folder}",
        f"out={out}",
        "train.log_every=1",
    ]
    with subprocess.Popen(command) as training:
        while training.poll() is None and not logged(Path(out)):
            time.sleep(0.05)
        training.kill()
    return {"seconds": logged(Path(out))[0]["time"] - start}


def loss_curve(folder: str, out: str, steps: int, settings: dict) -> dict:
    length = {"train.steps": steps, "train.log_every": max(1, steps // 10), "train.validate_every": steps}
    gatepool.train(RECIPE, length | settings, data=folder, out=out)
    laps = logged(Path(out), "train")
    shutil.rmtree(out)
    return {"losses": [lap["loss"] for lap in laps]}


def reader_memory(folder: str, batch: int, steps: int) -> dict:
    def resident_mib_after(count: int) -> float:
        deque(islice(batches, count), 0)
        return int(Path("/proc/self/statm").read_text().split()[1]) / 256

    with our_batches(folder, batch, InputConfig(), None) as batches:
        return {"early_mib": resident_mib_after(steps // 20), "late_mib": resident_mib_after(steps)}


if __name__ == "__main__":
    name, arguments, result = sys.argv[1:]
    Path(result).write_text(json.dumps(globals()[name](*json.loads(arguments))))
