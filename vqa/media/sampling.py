"""Choosing the frames that represent a video, or a span of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from vqa.media.reading_rules import ReadingRule, describe_decoder

FOLDER_FPS = 3.0  # TVQA's frame rate
_ROUNDING_SECONDS = 1e-6


@dataclass(frozen=True)
class DecodeSettings:
    max_side: int | None = None  # Frames with a longer side, in pixels, are shrunk to this.
    folder_fps: float = FOLDER_FPS  # the frame rate of a video that is a folder of pictures


class FrameSelection(NamedTuple):
    """The frames to decode, for several requested frame counts at once."""

    frame_indices: np.ndarray  # each needed frame once, in ascending order
    rows_per_count: list[list[int]]  # for each count, its frames as rows of `frame_indices`
    interval: tuple[float, float]  # the start and end of the time that was sampled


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


def midpoint_frames(frame_seconds: np.ndarray, start: float, end: float, count: int) -> np.ndarray:
    """Return the index of the frame on screen at the middle of each of `count` equal segments."""
    midpoints = start + (np.arange(count) + 0.5) * (end - start) / count
    frames_begun = np.searchsorted(frame_seconds, midpoints + _ROUNDING_SECONDS, side="right")
    return np.maximum(0, frames_begun - 1)


def select_frames(
    frame_seconds: np.ndarray, start: float, end: float, counts: Sequence[int]
) -> FrameSelection:
    """Sample the time from `start` to `end` once for each count, and merge the samples.

    A frame that several counts share is then decoded only once.
    """
    samples = [midpoint_frames(frame_seconds, start, end, count) for count in counts]
    frame_indices = np.unique(np.concatenate(samples))
    rows_per_count = [np.searchsorted(frame_indices, sample).tolist() for sample in samples]
    return FrameSelection(frame_indices, rows_per_count, interval=(float(start), float(end)))


def shrink_to_fit(width: float, height: float, max_side: int | None) -> tuple[int, int]:
    """Return the width and height in whole pixels, scaled so that neither exceeds `max_side`."""
    scale = min(1.0, max_side / max(width, height)) if max_side else 1.0
    return max(1, round(width * scale)), max(1, round(height * scale))
