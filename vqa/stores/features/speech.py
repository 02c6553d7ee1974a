"""What is said in a clip, as a store keeps it: the lines' text in one array, with their times."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


class Line(NamedTuple):
    """One subtitle, or one stretch of a transcript. Times are in seconds of the whole video."""

    start: float
    end: float
    text: str


@dataclass(frozen=True)
class Speech:
    """The timed text of one video, or of one span of it. There may be no lines."""

    features: np.ndarray  # (bytes,) uint8: the lines' UTF-8 text, one after another
    sizes: np.ndarray  # (lines,): the number of bytes in each line
    seconds: np.ndarray  # (lines,): when each line starts
    ends: np.ndarray  # (lines,)
    # Where the lines came from, such as "subtitle file". A store keeps this as the "decoder".
    origin: str | None = None

    @classmethod
    def from_lines(cls, lines: Sequence[Line], origin: str | None = None) -> Self:
        """Pack lines into the arrays that a store keeps."""
        texts = [line.text.encode() for line in lines]
        return cls(
            features=np.frombuffer(bytearray().join(texts), np.uint8),
            sizes=np.array([len(text) for text in texts], np.int64),
            seconds=np.array([line.start for line in lines], np.float64),
            ends=np.array([line.end for line in lines], np.float64),
            origin=origin,
        )

    @property
    def lines(self) -> list[Line]:
        """The lines, in the order in which they start."""
        lines = []
        for start, end, size, last_byte in zip(
            self.seconds, self.ends, self.sizes, np.cumsum(self.sizes), strict=True
        ):
            text = self.features[last_byte - size : last_byte].tobytes().decode()
            lines.append(Line(start=float(start), end=float(end), text=text))
        return lines
