"""Input past a stated limit is refused from its header, by a process that could not hold it."""

import io
import resource
import struct
import zipfile
import zlib
from fractions import Fraction

import av
import numpy as np
import pytest

import gatepool
from tests.support import command, image_bytes, loader_for, read_whole, write_tar, write_video

MESSAGES = {
    "long.mkv": "lasts 5.6 hours, past the limit of 4",
    "wide.avi": "8,200 x 8,200 pixels, past the limit",
    "dense.mkv": "past the limit of 2 GiB a sample: cut it into parts, or lower --fps",
    "huge.png": "12,000 x 12,000 pixels, past the limit",
    "huge.npy": "37.3 GiB, past the limit",
    "huge.npz": "37.3 GiB, past the limit",
}


def huge_png():
    data = bytearray(image_bytes("red", kind="PNG"))
    data[16:24] = struct.pack(">II", 12_000, 12_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    return bytes(data)


def huge_array():
    np.lib.format.write_array_header_1_0(
        file := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": (10**7, 1000)}
    )
    return file.getvalue()


def sparse_video(path, seconds):
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 1, width=256, height=256)
        for second in (0, 1, seconds):
            frame = av.VideoFrame.from_ndarray(np.zeros((256, 256, 3), np.uint8))
            frame.pts, frame.time_base = second, Fraction(1)
            container.mux(video.encode(frame))
        container.mux(video.encode())


def test_each_limit_is_named_under_a_memory_cap(tmp_path):
    sparse_video(tmp_path / "long.mkv", 20_000)
    sparse_video(tmp_path / "dense.mkv", 10_000)
    small = write_video(tmp_path / "wide.avi", codec="rawvideo", size=(66, 50), frames=1).read_bytes()
    (tmp_path / "wide.avi").write_bytes(small.replace(struct.pack("<II", 66, 50), struct.pack("<II", 8200, 8200)))
    (tmp_path / "huge.png").write_bytes(huge_png())
    (tmp_path / "huge.npy").write_bytes(huge_array())
    with zipfile.ZipFile(tmp_path / "huge.npz", "w") as archive:
        archive.writestr("rgb.npy", huge_array())
    (tmp_path / "t.csv").write_text("path,label\n" + "".join(f"{name},x\n" for name in MESSAGES))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))

    lines = command("pack", tmp_path / "t.csv", tmp_path / "data", "--fps", 30, preexec_fn=cap).stderr.splitlines()
    for name, message in MESSAGES.items():
        assert any(f"{name}: " in line and message in line for line in lines), (name, lines)
    assert not (tmp_path / "data").exists()


def test_other_peoples_tars_have_the_same_limits(tmp_path):
    samples = [
        {"__key__": f"k{n}", "png": image_bytes("red", kind="PNG") if n else huge_png(), "cls": n} for n in range(3)
    ]
    (problem,) = gatepool.inspect(write_tar(tmp_path / "train.tar", samples))["problems"]
    assert MESSAGES["huge.png"] in problem


@pytest.mark.parametrize("frames", [9, 40])
def test_a_video_too_long_for_memory_is_spread_evenly(frames, tmp_path, monkeypatch):
    monkeypatch.setattr("gatepool.data.readers.pictures._MOST_BYTES", 10 * 3 * 64**2)
    gatepool.pack([{"video": write_video(tmp_path / "v.mp4", frames), "label": 0}], tmp_path / "data", fps=10)
    shown = read_whole(loader_for(tmp_path / "data")).inputs["video"].values[0].float().mean((1, 2, 3)) / 4
    assert shown.round().tolist() == list(range(9) if frames == 9 else range(2, 40, 4))
