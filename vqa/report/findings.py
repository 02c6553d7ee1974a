"""What the explaining figures show."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Sampled:
    points: np.ndarray  # (n, 3): time, row and column, as shares of the video
    weights: np.ndarray  # (n,)


@dataclass(frozen=True)
class Resolution:
    history: list[str]  # turn 0 is the caption
    turn: int
    turn_words: list[str]
    question: list[str]
    attention: np.ndarray | None  # (question, turn_words), a mean over heads
    answer: list[str]
    copied: list[bool]  # where the pointer scored higher than the vocabulary
    edges: np.ndarray | None  # (frames * objects, frames * objects)
