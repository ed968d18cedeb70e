"""The DALI graphs. Each is the same on a CPU and a GPU; the readers choose what goes in."""

import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, math, types
from nvidia.dali.plugin.pytorch.torch_utils import to_torch_tensor

from gatepool.parallel import own_cores
from gatepool.schema import SAMPLE_RATE

MOST_ITEMS = 512
"""DALI fixes a pipeline's largest batch when it builds it."""

WINDOW, HOP = 400, 160  # 25 ms, every 10 ms


class Graph:
    """A pipeline that is built on first use and that any thread may run."""

    def __init__(self, define: Callable[[bool], Any], device: torch.device) -> None:
        self._define, self._device = define, device
        self._lock = threading.Lock()
        self._pipeline: Pipeline | None = None

    def run(self, **inputs: Any) -> torch.Tensor:
        with self._lock:
            # An error ruins a pipeline, so it is kept only after a success.
            pipeline, self._pipeline = self._pipeline or self._build(), None
            (output,) = pipeline.run(**inputs)
            self._pipeline = pipeline
            # A copy, so that torch's allocator owns the batch and DALI may reuse its buffer.
            batch: torch.Tensor = to_torch_tensor(output.as_tensor(), copy=True)
            if batch.is_cuda:
                torch.cuda.current_stream().synchronize()
            return batch

    def _build(self) -> Pipeline:
        on_gpu = self._device.type == "cuda"
        pipeline = Pipeline(
            batch_size=MOST_ITEMS,
            num_threads=min(12, own_cores()),
            device_id=self._device.index if on_gpu else None,
            prefetch_queue_depth=1,
            exec_dynamic=True,
        )
        with pipeline:
            pipeline.set_outputs(self._define(on_gpu))
        return pipeline


def picture_graph(size: int, encoded: bool, device: torch.device) -> Graph:
    """Takes `pictures` and `view`: zoom, crop x, crop y, flip. Gives [pictures, size, size, 3] bytes."""
    return Graph(partial(_pictures, size, encoded), device)


def log_mel_graph(mels: int, device: torch.device) -> Graph:
    """Takes `sound`, int16 and of one length. Gives [sounds, frames, mels]."""
    return Graph(partial(_log_mel, mels), device)


def _pictures(size: int, encoded: bool, on_gpu: bool) -> Any:
    view = fn.external_source(name="view", dtype=types.FLOAT, ndim=1)
    if encoded:
        files = fn.external_source(name="pictures", dtype=types.UINT8, ndim=1)
        pictures = fn.decoders.image(files, device="mixed" if on_gpu else "cpu", output_type=types.RGB)
    else:
        pictures = fn.external_source(name="pictures", dtype=types.UINT8, layout="HWC")
        pictures = pictures.gpu() if on_gpu else pictures
    return fn.resize_crop_mirror(
        pictures,
        resize_shorter=view[0] * size,
        crop=(size, size),
        crop_pos_x=view[1],
        crop_pos_y=view[2],
        mirror=fn.cast(view[3], dtype=types.INT32),
    )


def _log_mel(mels: int, on_gpu: bool) -> Any:
    sound = fn.external_source(name="sound", dtype=types.INT16, ndim=1)
    sound = fn.cast(sound.gpu() if on_gpu else sound, dtype=types.FLOAT) / 32768
    # Windows are not centred, so a frame depends on no padding.
    power = fn.spectrogram(sound, nfft=512, window_length=WINDOW, window_step=HOP, center_windows=False, layout="tf")
    bands = fn.mel_filter_bank(power, nfilter=mels, sample_rate=SAMPLE_RATE, freq_high=SAMPLE_RATE / 2)
    return math.log(bands + 1e-8)
