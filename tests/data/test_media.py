import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from av.codec.hwaccel import HWAccel
from PIL import Image

from gatepool.data.media.clip import Clip
from gatepool.data.media.image import read_image
from gatepool.data.media.packets import Decoders
from gatepool.schema import SAMPLE_RATE, MediaSettings
from tests.support import real_data, write_video

GROUPS = {"g": "7", "bf": "2", "sc_threshold": "0"}
VIDEOS = {
    "h264.mp4": ("libx264", GROUPS),
    "open-gop.mp4": ("libx264", {"x264-params": "keyint=7:open-gop=1:bframes=3:b-adapt=0:scenecut=0"}),
    "hevc.mp4": ("libx265", {"x265-params": "keyint=7:log-level=none"}),
    "vp9.webm": ("libvpx-vp9", {"g": "7"}),
    "av1.mkv": ("libsvtav1", {"g": "7"}),
    "mpeg4.avi": ("mpeg4", GROUPS | {"qmin": "1", "qmax": "1"}),
    "h264.ts": ("libx264", GROUPS),
}


def frame_numbers(frames):
    return [round(frame.mean() / 4) for frame in frames]


@pytest.mark.parametrize("name", VIDEOS)
def test_frames_are_chosen_by_time(name, tmp_path):
    path = write_video(tmp_path / name, 60, 10, *VIDEOS[name], size=(96, 64))
    clip = Clip(path, MediaSettings(fps=2))
    assert clip.frame_count == 12
    assert frame_numbers(clip.frames(range(12))) == [5 * n + 2 for n in range(12)]
    assert frame_numbers(clip.frames([1, 1, 6, 11])) == [7, 7, 32, 57]
    assert frame_numbers(Clip(path, MediaSettings(fps=10)).frames(range(60))) == list(range(60))


@pytest.mark.parametrize("name", VIDEOS)
@pytest.mark.parametrize("hardware", [None, pytest.param("cuda", marks=pytest.mark.gpu)])
def test_one_decoder_serves_clip_after_clip(name, hardware, tmp_path):
    if hardware and name == "mpeg4.avi":
        pytest.skip("NVDEC is used for H.264, HEVC, VP9 and AV1")
    decoders = Decoders(hardware and HWAccel(hardware, allow_software_fallback=False))
    for frames, numbers in [(30, [3, 20]), (12, [0, 11]), (30, [29])]:
        path = write_video(tmp_path / name, frames, 10, *VIDEOS[name], size=(192, 160))
        assert frame_numbers(Clip(path, MediaSettings(fps=10)).frames(numbers, decoders)) == numbers


@pytest.mark.parametrize("name", ["dropped.avi", "dropped.mp4"])
def test_dropped_frames_do_not_shift_the_others(name, tmp_path):
    path = write_video(tmp_path / name, 30, 10, "mpeg4", {"qmin": "1", "qmax": "1"}, lost=range(15, 26))
    assert frame_numbers(Clip(path, MediaSettings(fps=2)).frames(range(6))) == [2, 7, 12, 14, 14, 27]


def test_packets_without_a_stamp_count_towards_the_length(tmp_path):
    assert Clip(write_video(tmp_path / "v.mpg", 60, 10, "libx264", GROUPS), MediaSettings(fps=2)).frame_count == 12


def test_a_shared_decoder_keeps_each_clip_upright():
    clip = Clip(real_data("awkward_media") / "video_90.mov", MediaSettings())
    assert np.array_equal(next(clip.frames([0], Decoders(None))), next(clip.frames([0])))


def test_sound_starts_with_the_picture(tmp_path):
    sound = Clip(write_video(tmp_path / "late.mkv", click=3.5, start=2), MediaSettings()).sound()
    assert len(sound) / SAMPLE_RATE == pytest.approx(3, abs=0.01)
    assert np.argmax(sound > 10_000) / SAMPLE_RATE == pytest.approx(1.5, abs=0.005)


def test_a_download_that_was_cut_short_is_refused(tmp_path):
    path = write_video(tmp_path / "half.mkv", click=1)
    path.write_bytes(path.read_bytes()[:1500])
    with pytest.raises(ValueError, match="cut short"):
        Clip(path, MediaSettings())


def test_a_name_is_no_pattern_or_protocol_and_a_tag_need_not_be_utf8(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    video = write_video(tmp_path / "plain.mp4").read_bytes()
    assert b"VideoHandler" in video
    (odd := Path("pipe:100%d.mp4")).write_bytes(video.replace(b"VideoHandler", b"Vid\xe9oHandler"))
    assert frame_numbers(Clip(odd, MediaSettings(fps=10)).frames([0, 7])) == [0, 7]


def test_h264_does_not_depend_on_what_the_heap_held():
    script = """
import sys, numpy
from gatepool.data.media.encoding import as_h264
for clip in numpy.random.default_rng(0).integers(100, 140, (10, 12, 128, 170, 3), "u1"):
    sys.stdout.buffer.write(as_h264(clip, 4))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"MALLOC_PERTURB_": fill})
        for fill in ("1", "200")
    )
    assert first == second


def test_pictures_are_upright_and_never_enlarged(tmp_path):
    image, exif = Image.new("RGB", (80, 40), "red"), Image.Exif()
    exif[0x0112] = 6
    image.save(tmp_path / "turned.jpg", exif=exif)
    assert read_image(tmp_path / "turned.jpg", 256).size == (40, 80)
    assert read_image(tmp_path / "turned.jpg", 20).size == (20, 40)


def test_sixteen_bit_pictures_keep_their_tones(tmp_path):
    Image.fromarray(np.full((20, 20), 2**15, np.uint16)).save(tmp_path / "deep.png")
    assert read_image(tmp_path / "deep.png", 256).getpixel((0, 0)) == (128, 128, 128)


@pytest.mark.parametrize(
    ("name", "landscape", "has_sound"),
    [
        ("video_90.mov", False, False),
        ("flipping_a_pancake.mkv", True, True),
        ("cursed-vfr.mp4", True, False),
        ("h265_10bits.mp4", False, False),
        ("test.avi", True, True),
    ],
)
def test_awkward_videos(name, landscape, has_sound):
    clip = Clip(real_data("awkward_media") / name, MediaSettings())
    frames = list(clip.frames(range(clip.frame_count)))
    assert len(frames) == clip.frame_count
    assert (frames[0].shape[1] > frames[0].shape[0]) == landscape
    assert bool(clip.sound_length and clip.sound().any()) == has_sound
