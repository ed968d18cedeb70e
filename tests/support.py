"""Small datasets, and real processes to run on them."""

import io
import itertools
import json
import multiprocessing
import os
import pickle
import re
import signal
import struct
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import webdataset
from PIL import Image
from safetensors.torch import load

import gatepool
from gatepool.config import InputConfig
from gatepool.data.dataset import Dataset
from gatepool.data.loader import Loader
from gatepool.data.sources.yt8m import masked_crc
from gatepool.network import STORE_VARIABLE
from gatepool.parallel import join_ranks
from gatepool.storage import copy, locate
from gatepool_launch.launchers.processes import first_failure

ROOT = Path(__file__).parents[1]
CPU = torch.device("cpu")
DEVICE = torch.device("cuda", 0) if torch.cuda.is_available() else CPU
CLASSES = 6
SMALL = {
    "model.clusters": 3,
    "model.hidden": 14,
    "train.batch": 12,
    "train.steps": 6,
    "train.lr": 0.01,
    "train.log_every": 1,
    "train.precision": "fp32",
}


def real_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the real data set {name} is not beside the checkout")
    return path


def feature_samples(count, seed=0):
    """The first label shows in `rgb` and the second in `audio`, which every fifth sample lacks."""
    patterns = np.random.default_rng(99).normal(size=(CLASSES, 9))
    random = np.random.default_rng(seed)
    for number in range(count):
        first, second = int(random.integers(3)), int(random.integers(3, CLASSES))
        rgb = patterns[first] + random.normal(size=(random.integers(1, 8), 9)) / 2
        sample = {"__key__": f"s{seed}-{number:04d}", "rgb.npy": rgb.astype("f4"), "labels.json": [first]}
        if number % 5:
            audio = patterns[second, :5] + random.normal(size=(random.integers(1, 5), 5)) / 2
            sample |= {"audio.npy": (128 + 40 * audio).clip(0, 255).astype("u1"), "labels.json": [first, second]}
        yield sample


def write_tar(path, samples):
    with webdataset.TarWriter(str(path)) as writer:
        for sample in samples:
            writer.write(sample)
    return path


def write_feature_tars(folder, **counts):
    folder.mkdir(exist_ok=True)
    for seed, (split, count) in enumerate(counts.items()):
        write_tar(folder / f"{split}-000.tar", feature_samples(count, seed))
    return folder


def image_bytes(colour, size=(40, 30), kind="JPEG"):
    buffer = io.BytesIO()
    Image.new("RGB", size, colour).save(buffer, kind)
    return buffer.getvalue()


def write_video(path, frames=30, rate=10, codec="libx264", options=None, click=None, start=0, size=(64, 48), lost=()):
    """Frame n is a grey of level 4n. With `click`, a sound that is silent but for a burst at that second."""
    with av.open(str(path), "w") as container:
        video = container.add_stream(codec, rate, options, width=size[0], height=size[1])
        video.codec_context.pix_fmt = "yuv420p"
        audio = container.add_stream("pcm_s16le", 22_050, layout="mono") if click is not None else None
        for number in sorted(set(range(frames)) - set(lost)):
            frame = av.VideoFrame.from_ndarray(np.full((size[1], size[0], 3), 4 * number % 256, np.uint8))
            frame.pts, frame.time_base = number + start * rate, Fraction(1, rate)
            container.mux(video.encode(frame))
        container.mux(video.encode())
        if audio:
            samples = np.zeros((1, (start * rate + frames) * 22_050 // rate), np.int16)
            samples[0, int(click * 22_050) :][:200] = 20_000
            sound = av.AudioFrame.from_ndarray(samples, "s16", "mono")
            sound.sample_rate, sound.pts = 22_050, 0
            container.mux([*audio.encode(sound), *audio.encode()])
    return path


def protobuf_field(number, payload):
    return bytes([number << 3 | 2]) + varint(len(payload)) + payload


def varint(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def yt8m_record(identity, labels, means=None, frames=None, id_key="id"):
    """Encoded by hand from the wire format, so that it shares nothing with the parser."""
    field = protobuf_field

    def named(name, value):
        return field(1, field(1, name.encode()) + field(2, value))

    context = named(id_key, field(1, field(1, identity.encode())))
    context += named("labels", field(3, field(1, b"".join(map(varint, labels)))))
    for name, values in (means or {}).items():
        context += named(f"mean_{name}", field(2, field(1, values.astype("<f4").tobytes())))
    lists = b"".join(
        named(name, b"".join(field(1, field(1, field(1, row.tobytes()))) for row in rows))
        for name, rows in (frames or {}).items()
    )
    payload = field(1, context) + field(2, lists)
    length = struct.pack("<Q", len(payload))
    return length + struct.pack("<I", masked_crc(length)) + payload + struct.pack("<I", masked_crc(payload))


def loader_for(data, split="train", device=CPU, **config):
    dataset = Dataset(data)
    stored = dataset.stored(split)
    return Loader(stored, stored.schema(stored.modalities(None)), InputConfig(**config), device)


def read_whole(loader):
    return loader.read((loader.split.rows, None))


def arguments(settings):
    return [f"{key}={value}" for key, value in settings.items()]


def train_small(data, out, recipe="gated-netvlad", **changes):
    """`changes` are config keys with two underscores for a dot."""
    settings = SMALL | {key.replace("__", "."): value for key, value in changes.items()}
    return gatepool.train(recipe, settings, data=data, out=out)


def logged(run, name, split="train"):
    records = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return [record[name] for record in records if record["split"] == split]


def last_logged_step(run):
    path = Path(run, "metrics.jsonl")
    return max(map(int, re.findall(r'"step": (\d+),', path.read_text())), default=0) if path.exists() else 0


def assert_same_run(first, second, rtol=0, atol=0):
    for part in ("weights", "moments"):
        torch.testing.assert_close(last_checkpoint(first, part), last_checkpoint(second, part), rtol=rtol, atol=atol)


@contextmanager
def stopping_after(steps):
    """Training sends itself SIGTERM in this step of the sitting."""
    from gatepool.engine.stepper import Stepper

    taken, step = itertools.count(1), Stepper.step

    def counted(*given):
        if next(taken) == steps:
            signal.raise_signal(signal.SIGTERM)
        return step(*given)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Stepper, "step", counted)
        yield


def upload(folder, url):
    for path in Path(folder).rglob("*"):
        if path.is_file() and not any(part.startswith(".") for part in path.relative_to(folder).parts):
            copy(path, locate(url) / path.relative_to(folder).as_posix())
    return url


def last_checkpoint(run, part="weights"):
    return load((max(Path(run, "checkpoints").iterdir()) / f"{part}.safetensors").read_bytes())


def command(*given, **options):
    words = [sys.executable, "-m", "gatepool_launch", *map(str, given)]
    return subprocess.run(words, capture_output=True, text=True, timeout=600, check=False, **options)


def start_ranks(count, store, function, *given):
    """Real processes. On a CPU they are forked from a server that has done the imports, which take most of the time."""
    context = multiprocessing.get_context("spawn" if torch.cuda.is_available() else "forkserver")
    context.set_forkserver_preload(["gatepool.engine.training", "torch._dynamo", "pytest", "webdataset"])
    shared = {**os.environ, "WORLD_SIZE": str(count), "LOCAL_WORLD_SIZE": str(count), STORE_VARIABLE: str(store)}
    ranks = [
        context.Process(target=_as_rank, args=(shared | {"RANK": rank, "LOCAL_RANK": rank}, function, given))
        for rank in map(str, range(count))
    ]
    for process in ranks:
        process.start()
    return ranks


def _as_rank(environment, function, given):
    os.environ.clear()
    os.environ.update(environment)
    function(*given)


def on_ranks(count, function, *given):
    """Call a test module's function in `count` real processes, and return what each returned."""
    if 0 < torch.cuda.device_count() < count:
        pytest.skip(f"needs {count} GPUs, or none")
    with tempfile.TemporaryDirectory() as folder:
        ranks = start_ranks(count, Path(folder, "store"), _serve, folder, function, given)
        try:
            assert first_failure({process.name: lambda own=process: own.exitcode for process in ranks}) == 0
        finally:
            for process in ranks:
                process.kill()
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)]


def _serve(folder, function, given):
    join_ranks(even_alone=True)
    Path(folder, str(torch.distributed.get_rank())).write_bytes(pickle.dumps(function(*given)))
    torch.distributed.barrier()
