"""DALI's own WebDataset reader feeding the `expert` training step."""

from pathlib import Path

import torch
from nvidia.dali import fn, pipeline_def
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from benchmarks.baselines import plain_netvlad as plain
from benchmarks.baselines.plain_pipeline import videos_per_s


def dali_batches(folder: Path, batch: int, threads: int, device: str):
    """It is spared the labels, which DALI cannot parse."""
    on_gpu = device == "cuda"

    @pipeline_def(batch_size=batch, num_threads=threads, device_id=0 if on_gpu else None, prefetch_queue_depth=3)
    def pipeline():
        shards = sorted(map(str, folder.glob("*.tar")))
        files = fn.readers.webdataset(paths=shards, ext=["rgb.npy", "audio.npy"], random_shuffle=True, initial_fill=500)
        arrays = [fn.decoders.numpy(file) for file in files]
        return tuple(array.gpu() if on_gpu else array for array in arrays)

    for (outputs,) in DALIGenericIterator([pipeline()], ["rgb", "audio"]):
        yield outputs["rgb"], outputs["audio"]


def loader_rate(folder: Path, batch: int, threads: int, steps: int, device: str) -> int:
    return videos_per_s(dali_batches(folder, batch, threads, device), lambda *_: None, batch, steps)


def training_rate(folder: Path, batch: int, threads: int, steps: int, device: str) -> int:
    with torch.device(device):
        model = plain.GatedNetVLAD()
    frames, labels = plain.batches(batch, device)[0]
    update, forward = plain.expert_update(model), torch.compile(model, dynamic=False)

    def work() -> None:
        model.zero_grad()
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda", cache_enabled=False):
            loss = forward(frames, labels)
        loss.backward()
        update()

    run = plain.captured(work) if device == "cuda" else work

    def step(rgb: torch.Tensor, audio: torch.Tensor) -> None:
        torch.cat([rgb, audio], -1, out=frames)
        run()

    return videos_per_s(dali_batches(folder, batch, threads, device), step, batch, steps)
