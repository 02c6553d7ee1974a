"""Which frames stand for a video or a span of it, and the form in which they come back."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

FOLDER_FPS = 3.0  # TVQA's rate


@dataclass(frozen=True)
class Rules:
    max_side: int | None = None  # that no frame's longer side exceeds
    folder_fps: float = FOLDER_FPS
    tone_map: bool = True


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  # (distinct frames, H, W, 3)
    seconds: list[float]
    picks: list[list[int]]  # for each count asked for, rows of `pixels`
    decoder: str
    cut: bool = False  # The span went on past the video's end.


def midpoints(seconds: np.ndarray, start: float, end: float, count: int) -> np.ndarray:
    """The frame on screen at the middle of each of `count` equal segments."""
    targets = start + (np.arange(count) + 0.5) * (end - start) / count
    return np.maximum(0, np.searchsorted(seconds, targets + 1e-6, side="right") - 1)


def choose(
    seconds: np.ndarray, start: float, end: float, counts: Sequence[int]
) -> tuple[np.ndarray, list[list[int]]]:
    """The distinct frames, and for each count its places among them."""
    chosen = [midpoints(seconds, start, end, count) for count in counts]
    wanted = np.unique(np.concatenate(chosen))
    return wanted, [np.searchsorted(wanted, frames).tolist() for frames in chosen]


def bounded(width: float, height: float, max_side: int | None) -> tuple[int, int]:
    scale = min(1.0, max_side / max(width, height)) if max_side else 1.0
    return max(1, round(width * scale)), max(1, round(height * scale))
