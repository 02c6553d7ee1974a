"""Clips have the right frames, in order, in videos whose frames show their own number."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.helpers import clock_frame, clock_video, read_clock, write_video
from vqa.media import frames
from vqa.media.sampling import ClipSampling, DecodeSettings

FOUR_AT_5_FPS = ClipSampling(clip_count=5, frames_per_clip=4, fps=5, width=32, height=32)


def read_clips(path, sampling, span=None, settings=None):
    """Return the number that each frame of each clip shows, after checking its timestamp."""
    (clips,) = frames.decode(path, [sampling], settings, span=span).clips
    numbers = [[read_clock(frame) for frame in clip] for clip in clips.pixels()]
    assert clips.pixels().shape[2:] == (sampling.height, sampling.width, 3)
    assert clips.seconds == pytest.approx(np.array(numbers) / 10)
    return numbers


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.mov", "a.ts", "a.avi"])
def test_clips_surround_the_midpoints_and_stay_inside(name):
    path = clock_video(Path(name), 100, options={"g": "12", "bf": "2"})
    assert read_clips(path, FOUR_AT_5_FPS) == [
        [middle - 3, middle - 1, middle + 1, middle + 3] for middle in (10, 30, 50, 70, 90)
    ]
    many = read_clips(path, FOUR_AT_5_FPS._replace(clip_count=50))
    assert many[0] == [0, 2, 4, 6] and many[-1] == [93, 95, 97, 99]
    assert (np.diff(many) == 2).all()
    assert read_clips(path, FOUR_AT_5_FPS, span=(4, 5)) == [
        [first, first + 2, first + 4, first + 6] for first in (40, 40, 42, 43, 43)
    ]


def test_only_a_time_shorter_than_a_clip_repeats_frames():
    path = clock_video(Path("a.mp4"), 40)
    one_clip = ClipSampling(1, frames_per_clip=8, fps=10, width=32, height=24)
    assert read_clips(path, one_clip, span=(2, 2.8)) == [list(range(20, 28))]
    assert read_clips(path, one_clip, span=(2, 2.4)) == [[20, 20, 20, 21, 22, 23, 23, 23]]


def test_a_folder_of_pictures_gives_clips():
    for index in range(20):
        Image.fromarray(clock_frame(index)).save(f"{index}.png")
    sampling = FOUR_AT_5_FPS._replace(clip_count=2)
    numbers = read_clips(Path(), sampling, settings=DecodeSettings(folder_fps=10))
    assert numbers == [[2, 4, 6, 8], [12, 14, 16, 18]]


@pytest.mark.parametrize(("name", "width"), [("a.mp4", 64), ("a.mp4", 72), ("a.ts", 64)])
def test_frames_and_clips_are_the_same_together_as_apart(name, width):
    noise = np.random.default_rng(0).integers(0, 255, (30, 48, width, 3), np.uint8)
    path = write_video(Path(name), noise)
    together = frames.decode(path, [4, FOUR_AT_5_FPS])
    assert np.array_equal(together.frames[0].pixels, frames.decode(path, [4]).frames[0].pixels)
    (alone,) = frames.decode(path, [FOUR_AT_5_FPS]).clips
    assert np.array_equal(together.clips[0].pixels(), alone.pixels())
