"""Times are those that a player shows, whatever the timestamps of the file's streams."""

from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest

import vqa
from tests.helpers import clock_frame, clock_video, read_clock
from vqa.common.errors import VideoError
from vqa.media import frames

FORMATS = ["mp4", "mov", "mkv", "ts"]
SAMPLE_RATE = 48_000


def film(name, ticks, sound=None, first_index=0):
    """Write numbered frames at `ticks` of 0.1 s, and AAC sound between the two times `sound`."""
    Path(name).parent.mkdir(exist_ok=True)
    with av.open(name, "w") as file:
        picture = file.add_stream("libx264", 10, {"bf": "2"}, width=64, height=48)
        audio = file.add_stream("aac", SAMPLE_RATE, layout="mono") if sound else None
        packets = []
        for index, tick in enumerate(ticks, first_index):
            frame = av.VideoFrame.from_ndarray(clock_frame(index), "rgb24")
            frame.pts = tick
            packets += picture.encode(frame)
        packets += picture.encode()
        if sound:
            start, end = (round(seconds * SAMPLE_RATE) for seconds in sound)
            silence = np.zeros((1, end - start), np.float32)
            samples = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            samples.sample_rate, samples.time_base = SAMPLE_RATE, Fraction(1, SAMPLE_RATE)
            samples.pts = start
            packets += [*audio.encode(samples), *audio.encode()]
        file.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return Path(name)


def join(*pieces):
    Path("joined.ts").write_bytes(b"".join(piece.read_bytes() for piece in pieces))
    return Path("joined.ts")


def shown_at(path, *times):
    """Return the number of the frame that is on screen just after each of the times."""
    clips = [frames.decode(path, [1], span=(time + 0.04, time + 0.1)) for time in times]
    return [read_clock(clip.frames[0].pixels[0]) for clip in clips]


@pytest.mark.slow
@pytest.mark.parametrize("offset", [0, 100])
@pytest.mark.parametrize("suffix", FORMATS)
def test_a_late_picture_is_timed_from_the_start_of_the_sound(suffix, offset):
    ticks = range(10 * offset + 20, 10 * offset + 40)
    path = film(f"a.{suffix}", ticks, sound=(offset, offset + 6))
    assert shown_at(path, 0.5, 2, 2.5, 3.9, 5.5) == [0, 0, 5, 19, 19]
    whole = vqa.read_frames(path, 4)
    assert list(map(read_clock, whole.pixels)) == [0, 2, 17, 19]
    assert whole.seconds == pytest.approx([2, 2.2, 3.7, 3.9], abs=0.03)


@pytest.mark.parametrize("suffix", FORMATS)
def test_the_padding_of_ordinary_sound_changes_nothing(suffix):
    silent = frames.decode(film(f"silent.{suffix}", range(20)), [40])
    voiced = frames.decode(film(f"voiced.{suffix}", range(20), sound=(0, 2.06)), [40])
    assert np.array_equal(silent.frames[0].pixels, voiced.frames[0].pixels)
    assert np.array_equal(silent.frames[0].seconds, voiced.frames[0].seconds)
    assert silent.decoder == voiced.decoder


def test_what_an_edit_list_hides_takes_no_time():
    path = film("cut.mp4", range(-10, 20), sound=(-1, 2))
    assert shown_at(path, 0, 1.5) == [10, 25]
    assert frames.decode(path, [2]).decoder == "pyav"


@pytest.mark.slow
@pytest.mark.parametrize("with_sound", [False, True])
@pytest.mark.parametrize(("first", "second"), [(1, 600), (1, 30_000), (1, 1), (600, 1)])
def test_a_jump_of_the_clock_takes_no_time(first, second, with_sound):
    pieces = []
    for number, start in enumerate([first, second]):
        sound = (start, start + 2.1) if with_sound else None
        pieces.append(film(f"{number}.ts", range(10 * start, 10 * start + 21), sound, 21 * number))
    path = join(*pieces)
    assert shown_at(path, 0, 2, 2.1, 4.1) == [0, 20, 21, 41]
    assert vqa.read_frames(path, 2).seconds == pytest.approx([1, 3.1])


def test_each_joined_piece_lasts_as_long_as_its_sound():
    first = film("0.ts", range(10, 20), sound=(1, 3))
    second = film("1.ts", range(6010, 6020), sound=(600, 602), first_index=10)
    assert shown_at(join(first, second), 0.5, 2.5, 3.5) == [5, 9, 15]


def test_a_short_gap_between_joined_pieces_holds_the_picture():
    path = join(film("0.ts", range(10, 21)), film("1.ts", range(50, 60), first_index=11))
    assert shown_at(path, 3, 4.5) == [10, 16]


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_long_gap_in_the_picture_is_kept_while_the_sound_plays(suffix):
    path = film(f"a.{suffix}", [*range(10), *range(130, 140)], sound=(0, 14))
    assert shown_at(path, 6, 13.5) == [9, 15]


def test_a_transport_stream_that_lost_data_is_still_refused():
    path = film("a.ts", range(40))
    data = path.read_bytes()
    middle = len(data) // 376 * 188
    path.write_bytes(data[:middle] + data[middle + 10 * 188 :])
    with pytest.raises(VideoError, match="damaged"):
        vqa.read_frames(path, 4)


def test_an_end_far_past_the_video_is_refused_and_a_near_one_is_cut():
    path = clock_video(Path("a.mp4"), 40)
    assert frames.decode(path, [2], span=(2, 6)).cut_short
    with pytest.raises(VideoError, match=r"ends at 3000 s, and the video ends at 4\.0 s"):
        frames.decode(path, [2], span=(0, 3000))
