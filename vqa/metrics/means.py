"""Metrics that are the mean of a number computed for each example."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np

from vqa.metrics.measurements import Measurements, ScoringInput
from vqa.metrics.resampling import SumsByVideo, bootstrap_interval
from vqa.stores.runs.examples import Answer, Example

ExampleScore = Callable[[Example, Answer], float]  # scores one prediction for an example


class RunningMean:
    """Sums a score over examples: by video for the model, and in total for each control."""

    def __init__(self, score_example: ExampleScore) -> None:
        """Start empty sums. `score_example` scores one prediction for an example."""
        self._score_example = score_example
        self._by_video: SumsByVideo = defaultdict(lambda: [0, 0])
        self._control_sums: dict[str, float] = defaultdict(int)

    def add(self, example: Example) -> float:
        """Add an example to the sums, and return the score of the model's prediction for it."""
        score = self._score_example(example, example["prediction"])
        sum_and_count = self._by_video[example["video"]]
        sum_and_count[0] += score
        sum_and_count[1] += 1
        # The controls are baselines, such as the model's answer when it is given the wrong video.
        for control, control_answer in example.get("controls", {}).items():
            self._control_sums[control] += self._score_example(example, control_answer)
        return score

    def measurements(self, key: str) -> Measurements:
        """Return the mean, its interval and each control's mean, under the metric's key."""
        # Each row is a video's sum of scores and its number of examples.
        sums = np.array([self._by_video[video] for video in sorted(self._by_video)])
        total, count = sums.sum(0).tolist()
        return Measurements(
            values={key: total / count},
            intervals={key: bootstrap_interval(sums)},
            controls={
                control: {key: control_sum / count}
                for control, control_sum in self._control_sums.items()
            },
            by_video={key: dict(self._by_video)},
        )


def mean_over_examples(split: ScoringInput, key: str, score_example: ExampleScore) -> Measurements:
    """Average `score_example` over the labelled examples, for the model and for each control."""
    mean = RunningMean(score_example)
    for example in split.labelled_examples():
        mean.add(example)
    return mean.measurements(key)
