"""Choosing the frames that represent a video, or a span of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from vqa.datasets.records import Span
from vqa.media.reading_rules import ReadingRule, describe_decoder

FOLDER_FPS = 3.0  # TVQA's frame rate
_ROUNDING_SECONDS = 1e-6
# Matroska rounds times to milliseconds, which must not make the steps of a clip uneven.
_TIMESTAMP_SLACK_SECONDS = 0.001
_END_TOLERANCE_SECONDS = 0.001
# Annotators overshoot a video's end a little. A span may do so by the larger of these two.
_MAX_OVERSHOOT_SECONDS = 5
_MAX_OVERSHOOT_SHARE = 0.1

Size = tuple[int, int]  # width and height


@dataclass(frozen=True)
class DecodeSettings:
    max_side: int | None = None  # Frames with a longer side, in pixels, are shrunk to this.
    folder_fps: float = FOLDER_FPS  # the frame rate of a video that is a folder of pictures


class ClipSampling(NamedTuple):
    """Asks for a short run of frames around each of `clip_count` evenly spaced times."""

    clip_count: int
    frames_per_clip: int
    fps: float  # the rate of the frames within a clip
    width: int  # The whole frame is resized to this width and height.
    height: int


Sampling = int | ClipSampling  # A number asks for that many evenly spaced frames.


@dataclass(frozen=True)
class Clips:
    """The frames of a `ClipSampling`. A frame that is in several clips is held only once."""

    distinct_pixels: np.ndarray  # (distinct frames, height, width, 3) uint8, upright RGB
    rows: np.ndarray  # (clips, frames): each clip's frames in order, as rows of `distinct_pixels`
    seconds: np.ndarray  # (clips, frames): when each frame is first shown
    interval: tuple[float, float]  # the start and end of the time that they were sampled from

    def pixels(self, clips: int | slice | np.ndarray = slice(None)) -> np.ndarray:
        """Return a copy of some clips, as (clips, frames, height, width, 3)."""
        return self.distinct_pixels[self.rows[clips]]


class FrameSelection(NamedTuple):
    """The frames to decode, for several requested samplings at once."""

    frame_indices: np.ndarray  # each frame of the frame counts once, in ascending order
    rows_per_count: list[list[int]]  # for each count, its frames as rows of `frame_indices`
    interval: tuple[float, float]  # the start and end of the time that was sampled
    clips: list[tuple[Size, np.ndarray]]  # for each `ClipSampling`: (clips, frames) indices

    def pictures(self) -> set[tuple[int, Size | None]]:
        """Return the index and size of each picture that is needed. None is the decoded size."""
        pictures: set[tuple[int, Size | None]] = set()
        for size, indices in [(None, self.frame_indices), *self.clips]:
            pictures.update((index, size) for index in indices.ravel().tolist())
        return pictures

    def all_frames(self) -> list[int]:
        """Return the index of every frame that is needed, in ascending order."""
        return sorted({index for index, _size in self.pictures()})

    def among(self, candidates: np.ndarray) -> "FrameSelection":
        """Turn a selection that was made among some frames into indices in the whole video."""
        clips = [(size, candidates[indices]) for size, indices in self.clips]
        return self._replace(frame_indices=candidates[self.frame_indices], clips=clips)


@dataclass(frozen=True)
class SampledFrames:
    """The decoded frames of a `FrameSelection`."""

    pixels: np.ndarray  # (distinct frames, height, width, 3)
    seconds: list[float]
    rows_per_count: list[list[int]]  # for each count, its frames as rows of `pixels`
    interval: tuple[float, float]  # the start and end of the time that was sampled
    library: str  # that decoded them
    rules: tuple[ReadingRule, ...] = ()  # those that changed them
    cut_short: bool = False  # The span went on past the video's end.
    clips: Sequence[Clips] = ()  # one entry for each `ClipSampling`

    @property
    def decoder(self) -> str:
        return describe_decoder(self.library, self.rules)

    def with_rules(self, rules: Sequence[ReadingRule]) -> Self:
        """Return these frames, noted as changed by further rules."""
        return replace(self, rules=(*rules, *self.rules))


@dataclass(frozen=True)
class EmptySpan:
    """Takes the place of the frames of a span that lies outside its video."""

    reason: str


class FittedSpan(NamedTuple):
    """The part of a video that a span covers."""

    start: float
    end: float
    cut_short: bool  # The span went on past the video's end.


def fit_span(span: Span, duration: float) -> FittedSpan | EmptySpan:
    """Cut a span at the video's end. One that starts after it, or goes far past it, is empty."""
    start, end = span
    if start >= duration:
        return EmptySpan(f"its span starts at {start:g} s, and the video ends at {duration:.1f} s.")
    if end is None:
        return FittedSpan(start, duration, cut_short=False)
    if end > duration + max(_MAX_OVERSHOOT_SECONDS, _MAX_OVERSHOOT_SHARE * duration):
        return EmptySpan(
            f"its span ends at {end:g} s, and the video ends at {duration:.1f} s. Give times in "
            "seconds, or no end for the rest of the video."
        )
    cut_short = end > duration + _END_TOLERANCE_SECONDS
    return FittedSpan(start, min(end or duration, duration), cut_short)


def _midpoints(start: float, end: float, count: int) -> np.ndarray:
    return start + (np.arange(count) + 0.5) * (end - start) / count


def _frames_on_screen(frame_seconds: np.ndarray, times: np.ndarray) -> np.ndarray:
    frames_begun = np.searchsorted(frame_seconds, times + _ROUNDING_SECONDS, side="right")
    return np.maximum(0, frames_begun - 1)


def midpoint_frames(frame_seconds: np.ndarray, start: float, end: float, count: int) -> np.ndarray:
    """Return the index of the frame on screen at the middle of each of `count` equal segments."""
    return _frames_on_screen(frame_seconds, _midpoints(start, end, count))


def clip_frames(
    frame_seconds: np.ndarray, start: float, end: float, sampling: ClipSampling
) -> np.ndarray:
    """Return the (clips, frames) indices of the frames around the middles of equal segments.

    A clip that would pass `start` or `end` is moved inside. If the whole time is shorter than a
    clip, the rate is kept, and the first and last frames are repeated.
    """
    offsets = np.arange(sampling.frames_per_clip) / sampling.fps
    reach = offsets[-1]  # from a clip's first frame to its last
    earliest = start + _TIMESTAMP_SLACK_SECONDS
    latest = max(earliest, end - _TIMESTAMP_SLACK_SECONDS)
    openings = _midpoints(start, end, sampling.clip_count) - reach / 2
    if reach <= latest - earliest:
        openings = (openings + _TIMESTAMP_SLACK_SECONDS).clip(earliest, latest - reach)
    else:
        openings[:] = (earliest + latest - reach) / 2
    times = (openings[:, None] + offsets).clip(earliest, latest)
    return _frames_on_screen(frame_seconds, times)


def select_frames(
    frame_seconds: np.ndarray, start: float, end: float, samplings: Sequence[Sampling]
) -> FrameSelection:
    """Sample the time from `start` to `end` once for each sampling, and merge the samples.

    A frame that several of them share is then decoded only once.
    """
    samples = []
    clips = []
    for sampling in samplings:
        if isinstance(sampling, ClipSampling):
            size = sampling.width, sampling.height
            clips.append((size, clip_frames(frame_seconds, start, end, sampling)))
        else:
            samples.append(midpoint_frames(frame_seconds, start, end, sampling))
    frame_indices = np.unique(np.concatenate(samples)) if samples else np.empty(0, int)
    rows_per_count = [np.searchsorted(frame_indices, sample).tolist() for sample in samples]
    return FrameSelection(frame_indices, rows_per_count, (float(start), float(end)), clips)


def shrink_to_fit(width: float, height: float, max_side: int | None) -> tuple[int, int]:
    """Return the width and height in whole pixels, scaled so that neither exceeds `max_side`."""
    scale = min(1.0, max_side / max(width, height)) if max_side else 1.0
    return max(1, round(width * scale)), max(1, round(height * scale))
