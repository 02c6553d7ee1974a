import os
import queue
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

import vqa
from tests.helpers import clock_frame, clock_video, read_clock, write_video
from vqa.common.errors import VideoError
from vqa.media import decoder_process, frames

OPEN_GOP = {"x264-params": "open-gop=1:keyint=8:bframes=3:b-adapt=0:scenecut=0"}
PLAYABLE = {
    "plain.mp4": {"options": {"g": "8", "bf": "2"}},
    "open_gop.mp4": {"options": OPEN_GOP},
    "b_frames.avi": {"options": {"bf": "3"}},
    "stream.ts": {"options": {"g": "8", "bf": "2"}},
    "program.mpg": {"codec": "mpeg2video", "options": {"bf": "2"}},
    "hevc.mkv": {"codec": "libx265", "options": {"x265-params": "log-level=none:keyint=8"}},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "live.webm": {"codec": "libvpx", "muxer": {"live": "1"}},
    "full_colour.mov": {"pixel_format": "yuv444p"},
    "moving.gif": {"codec": "gif", "pixel_format": "rgb8"},
}


def read_and_check(path, indices, tolerance=10):
    """Read frames of a clock video, and assert their indices and the colour of a corner."""
    sampled = vqa.read_frames(path, len(indices))
    assert list(map(read_clock, sampled.pixels)) == indices
    corner = sampled.pixels[:, -6, 6].astype(int)
    assert np.abs(corner - (200, 40, 40)).max() <= tolerance
    return sampled


@pytest.mark.parametrize("name", PLAYABLE)
def test_frames_are_those_at_segment_midpoints(name, tmp_path):
    sampled = read_and_check(
        clock_video(tmp_path / name, 40, **PLAYABLE[name]),
        [4, 12, 20, 28, 36],
        50 if "gif" in name else 10,
    )
    assert sampled.seconds == pytest.approx([0.4, 1.2, 2.0, 2.8, 3.6])


def test_decord_is_used_only_where_it_is_right(tmp_path):
    names = ["plain.mp4", "open_gop.mp4", "b_frames.avi"]
    paths = [clock_video(tmp_path / name, 40, **PLAYABLE[name]) for name in names]
    assert [frames.decode(path, [4]).decoder for path in paths] == ["decord", "pyav", "pyav"]


def test_an_edit_list_hides_its_first_frames(tmp_path):
    path = write_video(tmp_path / "cut.mp4", list(map(clock_frame, range(25))), ticks=range(-5, 20))
    assert read_and_check(path, [10, 20]).seconds == pytest.approx([0.5, 1.5])


def test_a_varying_rate_is_sampled_by_time(tmp_path):
    ticks = [0, 1, 2, 3, 20, 38, 39]
    path = write_video(
        tmp_path / "a.mp4", list(map(clock_frame, range(7))), options={"bf": "0"}, ticks=ticks
    )
    assert read_and_check(path, [3, 4]).seconds == pytest.approx([0.3, 2.0])


def test_a_short_video_repeats_frames(tmp_path):
    read_and_check(clock_video(tmp_path / "a.mp4", 2), [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_rotation_is_applied(tmp_path, turns):
    stored = [np.rot90(clock_frame(i), -turns) for i in range(10)]
    path = write_video(
        tmp_path / "phone.mp4", stored, prepare=lambda s: s.set_display_rotation(90 * turns)
    )
    assert read_and_check(path, [2, 7]).pixels.shape == (2, 48, 64, 3)


def test_sample_aspect_ratio_is_applied(tmp_path):
    def widen(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    path = clock_video(tmp_path / "a.mp4", 10, prepare=widen)
    assert read_and_check(path, [5]).pixels.shape == (1, 48, 128, 3)


def test_a_folder_of_frames_is_read_in_numeric_order(tmp_path):
    for index in range(12):
        Image.fromarray(clock_frame(index)).save(tmp_path / f"{index + 1}.JPG", quality=95)
    assert read_and_check(tmp_path, [2, 6, 10]).seconds == pytest.approx([2 / 3, 2, 10 / 3])


def noisy_video(path, **options):
    noise = np.random.default_rng(0).integers(0, 255, (40, 48, 64, 3), np.uint8)
    return write_video(path, noise, options={"crf": "10"}, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi"])
@pytest.mark.parametrize(
    ("fault", "reason"), [("empty", "empty"), ("cut", "truncated"), ("zeroed", "zeroed")]
)
def test_damage_is_named(tmp_path, name, fault, reason):
    path = noisy_video(tmp_path / name, muxer={"movflags": "faststart"} if "mp4" in name else None)
    data = path.read_bytes()
    half = len(data) // 2
    path.write_bytes(
        {
            "empty": b"",
            "cut": data[:half],
            "zeroed": data[:half] + bytes(4096) + data[half + 4096 :],
        }[fault]
    )
    with pytest.raises(vqa.VqaError, match=f"{name}: .*{reason}"):
        vqa.read_frames(path, 4)


def test_audio_alone_is_named(tmp_path):
    with av.open(str(tmp_path / "song.mp4"), "w") as file:
        stream = file.add_stream("aac", 8000)
        sound = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.float32), "fltp", "mono")
        sound.sample_rate = 8000
        file.mux([*stream.encode(sound), *stream.encode()])
    with pytest.raises(VideoError, match="audio only"):
        vqa.read_frames(tmp_path / "song.mp4", 4)


def test_limits_are_refused(tmp_path):
    path = write_video(tmp_path / "a.mkv", [clock_frame(0)] * 2, ticks=[0, 7 * 36000])
    with pytest.raises(VideoError, match="past the limit of 6"):
        vqa.read_frames(path, 4)
    with pytest.raises(vqa.VqaError, match="from 1 to 512"):
        vqa.read_frames(path, 513)
    os.mkfifo(tmp_path / "pipe.mp4")
    with pytest.raises(VideoError, match="not a regular file"):
        vqa.read_frames(tmp_path / "pipe.mp4", 4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "reason"), [("time.sleep(99)", "deadline of 0.5 s"), ("os._exit(9)", "crashed")]
)
def test_a_hang_or_crash_costs_one_video(tmp_path, monkeypatch, fault, reason):
    script = (
        "import os, time; from vqa.media import decoder\n"
        "real = decoder.decode_whole_video\n"
        "def faulty(path, *arguments):\n"
        f"    return {fault} if path.stem == 'bad' else real(path, *arguments)\n"
        "decoder.decode_whole_video = faulty\n"
        "decoder.serve()"
    )
    monkeypatch.setattr(decoder_process, "DECODER_COMMAND", [sys.executable, "-c", script])
    monkeypatch.setattr(decoder_process, "_idle_decoders", queue.SimpleQueue())
    with pytest.raises(VideoError, match=reason):
        frames.decode(clock_video(tmp_path / "bad.mp4"), [2], deadline=0.5)
    read_and_check(clock_video(tmp_path / "good.mp4"), [5, 15])
