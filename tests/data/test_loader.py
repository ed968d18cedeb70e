import io
import tracemalloc
import wave
from collections import deque
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils._pytree import tree_leaves

from gatepool.bench.synthetic import write_synthetic
from gatepool.data import loader as loading
from gatepool.data.readers.buffers import BufferRing
from tests.support import CPU, DEVICE, loader_for, read_whole, write_tar


def tensors(batch):
    return [leaf for leaf in tree_leaves(batch) if leaf is not None]


def drawn(frames):
    """The stored values of the frames that a batch stands for."""
    rows = (
        frames.values
        if frames.picks is None
        else frames.values[torch.arange(len(frames.values))[:, None], frames.picks]
    )
    return [row[:length, 0].long().tolist() for row, length in zip(rows, frames.lengths, strict=True)]


def wav(samples, rate=16_000):
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as sound:
        sound.setparams((1, 2, rate, 0, "NONE", ""))
        sound.writeframes((samples * 2**14).astype("i2").tobytes())
    return buffer.getvalue()


@pytest.fixture
def counting(tmp_path):
    """Sample n has n + 1 frames, and frame t holds t."""
    frames = [np.arange(n + 1, dtype="f4")[:, None].repeat(2, 1) for n in range(20)]
    return write_tar(
        tmp_path / "a.tar", ({"__key__": str(n), "a.npy": f, "b.npy": f, "cls": n} for n, f in enumerate(frames))
    )


@pytest.mark.parametrize("data", ["features", "packed_clips"])
def test_ranks_together_read_the_batches_of_one_rank(data, request):
    config = {
        "features": {"frames": 4, "resample": True},
        "pictures": {"frames": 3, "flip": True},
        "sound": {"seconds": 0.5},
    }
    loader = loader_for(request.getfixturevalue(data), device=DEVICE, **config)
    alone = islice(loader.shuffled(7, 12, 6, 6), 3)
    for whole, *parts in zip(alone, *(loader.shuffled(7, 12 + 2 * rank, 2, 6) for rank in range(3)), strict=False):
        for expected, *found in zip(*map(tensors, (whole, *parts)), strict=True):
            assert torch.equal(torch.cat(found), expected)


def test_training_keeps_short_sequences_whole_and_spreads_over_long_ones(counting):
    batch = next(loader_for(counting, features={"frames": 5}).shuffled(0, 0, 20, 20))
    for label, frames in zip(batch.labels.flatten().tolist(), drawn(batch.inputs["a"]), strict=True):
        if label < 5:
            assert frames == list(range(label + 1))
        else:
            assert all(
                part * (label + 1) / 5 - 1 < frame < (part + 1) * (label + 1) / 5 for part, frame in enumerate(frames)
            )


def test_resampling_draws_with_replacement_and_keeps_modalities_aligned(counting):
    batch = next(loader_for(counting, features={"frames": 12, "resample": True}).shuffled(0, 0, 20, 20))
    assert drawn(batch.inputs["a"]) == drawn(batch.inputs["b"])
    for label, frames in zip(batch.labels.flatten().tolist(), drawn(batch.inputs["a"]), strict=True):
        assert len(frames) == 12
        assert max(frames) <= label
        assert frames == sorted(frames)
        assert label < 3 or len(set(frames)) > 1
        assert label < 12 or len(set(frames)) < 12


def test_evaluation_reads_every_frame_in_batches_bounded_by_bytes(counting, monkeypatch):
    monkeypatch.setattr(loading, "BATCH_BYTES", 500)
    loader = loader_for(counting, features={"frames": 2})
    batches = [read.batch for read in loader.whole(loader.partition(4))]
    assert [frames for batch in batches for frames in drawn(batch.inputs["a"])] == [[*range(n + 1)] for n in range(20)]
    assert [len(batch.labels) for batch in batches] == [4, 3, 3, 2, 2, 1, 1, 1, 1, 1, 1]


def test_pictures_are_cropped_and_not_squashed(tmp_path):
    image = Image.new("RGB", (120, 40), "blue")
    image.paste("red", (38, 0, 82, 40))
    write_tar(tmp_path / "a.tar", [{"__key__": "a", "png": image, "cls": 0}])
    values = read_whole(loader_for(tmp_path, device=DEVICE, pictures={"size": 20})).inputs["image"].values
    assert values.shape == (1, 1, 20, 20, 3)
    assert values.flatten(0, 3).unique(dim=0).tolist() == [[255, 0, 0]]


def test_all_frames_of_a_sample_share_one_augmentation(tmp_path):
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(50, 70, 3), dtype="u1"))
    write_tar(tmp_path / "a.tar", [{"__key__": "a", "0.png": noise, "1.png": noise, "cls": 0}])
    values = next(loader_for(tmp_path, device=DEVICE).shuffled(0, 0, 300, 300)).inputs["video"].values
    assert torch.equal(values[:, 0], values[:, 1])
    assert not torch.equal(values[0], values[1])


def test_log_mel_hears_pitch_at_any_rate_and_ignores_the_rest_of_the_batch(tmp_path):
    def tone(pitch, seconds, rate=16_000):
        return wav(np.sin(2 * np.pi * pitch * np.arange(int(seconds * rate)) / rate), rate)

    sounds = [tone(500, 0.5), tone(3000, 1), tone(3000, 1, 44_100), tone(500, 0.01)]
    write_tar(tmp_path / "a.tar", ({"__key__": str(n), "wav": sound, "cls": 0} for n, sound in enumerate(sounds)))
    loader = loader_for(tmp_path, device=DEVICE)
    audio = read_whole(loader).inputs["audio"]
    assert audio.lengths.tolist() == [48, 98, 98, 1]
    low, high, resampled = audio.values[:3, 20].argmax(-1).tolist()
    assert low < high == resampled
    alone = loader.read((np.array([0]), None)).inputs["audio"]
    torch.testing.assert_close(audio.values[:1, :48], alone.values)


def test_a_buffer_is_reused_only_when_nothing_refers_to_it():
    ring, dtype = BufferRing(pinned=False), np.dtype("f4")
    view = torch.from_numpy(ring.take((4, 5), dtype))[1:]
    address = view.data_ptr() - 20
    assert ring.take((4, 5), dtype).ctypes.data != address
    del view
    assert ring.take((4, 5), dtype).ctypes.data == address


def test_memory_stays_flat_over_ten_thousand_batches(features):
    def allocated_after(count):
        deque(islice(batches, count), 0)
        return tracemalloc.get_traced_memory()[0], len(list(Path("/proc/self/fd").iterdir()))

    batches = loader_for(features).shuffled(0, 0, 2, 2)
    tracemalloc.start()
    (early, early_files), (late, late_files) = allocated_after(500), allocated_after(10_000)
    tracemalloc.stop()
    assert late - early < 200_000
    assert late_files <= early_files + 8


@pytest.mark.gpu
def test_large_batches_reach_the_gpu_intact_from_many_threads(tmp_path):
    write_synthetic(tmp_path, 512)
    streams = (loader_for(tmp_path, device=device).shuffled(0, 0, 128, 128) for device in (CPU, DEVICE))
    for expected, found in islice(zip(*streams, strict=False), 40):
        assert all(map(torch.equal, tensors(expected), (tensor.cpu() for tensor in tensors(found))))


@pytest.mark.gpu
def test_the_gpu_decodes_what_the_cpu_does(packed_clips):
    on_cpu, on_gpu = read_whole(loader_for(packed_clips)), read_whole(loader_for(packed_clips, device=DEVICE))
    for name, limit in {"video": 2.0, "audio": 0.01}.items():
        assert on_gpu.inputs[name].values.is_cuda
        assert (on_gpu.inputs[name].values.cpu().float() - on_cpu.inputs[name].values.float()).abs().mean() < limit
