"""Stock WebDataset with Pillow or PyAV in a worker on every core: 8 frames a clip, 224 pixels square."""

import io
import random
from pathlib import Path

import av
import numpy as np
import torch
import webdataset as wds
from av.video.reformatter import VideoReformatter
from PIL import Image

from benchmarks.baselines.plain_pipeline import videos_per_s

FRAMES, SIZE = 8, 224


def spread(count: int) -> list[int]:
    return [int((part + random.random()) * count / FRAMES) for part in range(FRAMES)]


def with_pillow(sample: dict) -> tuple[np.ndarray]:
    names = sorted(name for name in sample if name.endswith(".jpg"))
    frames = []
    for number in spread(len(names)):
        image = Image.open(io.BytesIO(sample[names[number]]))
        image.draft("RGB", (SIZE, SIZE))
        width, height = image.size
        side = min(width, height)
        box = ((width - side) // 2, (height - side) // 2, (width + side) // 2, (height + side) // 2)
        frames.append(np.asarray(image.resize((SIZE, SIZE), Image.Resampling.BILINEAR, box)))
    return (np.stack(frames),)


def with_pyav(sample: dict) -> tuple[np.ndarray]:
    """Seeks whenever a key frame lies between the last decoded frame and the next one wanted."""
    frames, reformatter = [], VideoReformatter()
    with av.open(io.BytesIO(sample["video.mp4"])) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        keys = [number for number, entry in enumerate(stream.index_entries) if entry.is_keyframe]
        tick, at, decoded = stream.duration / stream.frames, -1, container.decode(stream)
        for number in spread(stream.frames):
            if any(at + 1 < key <= number for key in keys):
                container.seek(int((stream.start_time or 0) + number * tick), stream=stream)
                decoded = container.decode(stream)
            while at < number and (following := next(decoded, None)):
                frame, at = following, round((following.pts - (stream.start_time or 0)) / tick)
            frames.append(reformatter.reformat(frame, SIZE, SIZE, "rgb24", threads=1).to_ndarray())
    return (np.stack(frames),)


def clips_per_s(folder: Path, compressed: bool, batch: int, workers: int, steps: int, device: str) -> int:
    shards = sorted(map(str, folder.glob("train-*.tar")))
    samples = wds.WebDataset(shards, resampled=True, shardshuffle=False).map(with_pyav if compressed else with_pillow)
    loader = torch.utils.data.DataLoader(samples, batch, num_workers=workers, pin_memory=device == "cuda")
    return videos_per_s(iter(loader), lambda frames: frames.to(device, non_blocking=True), batch, steps)
