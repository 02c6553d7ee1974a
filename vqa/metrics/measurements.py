"""What a metric's function takes and returns."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vqa.metrics.resampling import SumsByVideo
from vqa.stores.runs.examples import Example, has_label


@dataclass(frozen=True)
class ScoringInput:
    """The examples of one split, which can be read many times without being held in memory."""

    read_examples: Callable[[], Iterable[Example]]
    stop_words: Sequence[str] = ()  # to remove from predicted replies
    reply_tokens: str | None = None  # a digest of how the model cuts replies into tokens
    benchmark: str | None = None  # whose official groups of questions to report

    def labelled_examples(self) -> Iterator[Example]:
        return filter(has_label, self.read_examples())


@dataclass(frozen=True)
class Measurements:
    """The scores of one metric, or of a family that is computed together, by metric key."""

    values: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, list[float] | None] = field(default_factory=dict)
    controls: dict[str, dict[str, float | None]] = field(default_factory=dict)  # by control first
    by_video: dict[str, SumsByVideo] = field(default_factory=dict)  # A headline metric needs it.
    other_fields: dict[str, Any] = field(default_factory=dict)  # of `Scores`, such as `breakdown`


class Confusion(NamedTuple):
    """How many times a run gave one wrong answer in place of one right answer."""

    answer: str | None
    predicted: str
    times: int


class Judgement(NamedTuple):
    """How each of R runs did on each of N examples."""

    scores: np.ndarray  # (R, N) float32
    right: np.ndarray  # (R, N) bool
    confusions: list[list[Confusion]]  # each run's most frequent mistakes
    # For free-form replies, `right` only means a high score, which a false reply can have too.
    is_free_form: bool = False
