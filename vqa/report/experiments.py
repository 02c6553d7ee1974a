"""An experiment is the runs that differ only in their seed. This file ranks and tests them."""

import math
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vqa.metrics.metric import Metric
from vqa.metrics.resampling import SIGNIFICANCE_LEVEL, SumsByVideo, paired_test
from vqa.report.comparing import are_seeds, ranked, saw_same_videos, standard_deviation
from vqa.report.local_paths import PathShortener
from vqa.report.result import Result

_INTEGRATION_STEPS = 10_000


@dataclass(frozen=True)
class Experiment:
    """The results of one experiment on one test set, one for each seed, with the best first."""

    results: list[Result]

    @property
    def metric(self) -> Metric:
        return self.results[0].headline

    @property
    def given_name(self) -> str:
        """The name that `--label` gave to any of its seeds, or "" if there is none."""
        return ", ".join(sorted({result.given_name or "" for result in self.results} - {""}))

    @property
    def values(self) -> list[float]:
        """Each seed's value of the headline metric."""
        return [result.headline_value for result in self.results]

    @property
    def mean(self) -> float:
        return statistics.fmean(self.values)

    @property
    def deviation(self) -> float | None:
        return standard_deviation(self.values)

    @property
    def by_video(self) -> SumsByVideo:
        """Each video's sum of scores, averaged over the seeds, and its number of examples."""
        videos = list(self.results[0].by_video)
        sums = [[result.by_video[video] for video in videos] for result in self.results]
        return dict(zip(videos, np.mean(sums, 0).tolist(), strict=True))


def ranked_experiments(results: Iterable[Result]) -> list[Experiment]:
    """Group the labelled results of one test set by experiment, with the best mean first."""
    experiments: list[Experiment] = []
    for result in ranked(results):
        experiment = next((one for one in experiments if are_seeds(one.results[0], result)), None)
        if experiment is None:
            experiments.append(Experiment([result]))
        elif all(result.seed != other.seed for other in experiment.results):
            experiment.results.append(result)  # A copy of a run counts once.
    return sorted(experiments, key=lambda one: one.metric.merit(one.mean), reverse=True)


def _shared_name(labels: Sequence[str]) -> str:
    """Return what the names of seeds share, as "runs/dsr" for "runs/dsr" and "runs/dsr-seed1"."""
    if len(labels) == 1:
        return labels[0]
    stem, *other_stems = {re.sub(r"[-_]?(seed[-_]?)?\d+$", "", label) for label in labels}
    is_name = bool(stem) and not stem.endswith("/")
    return stem if is_name and not other_stems else min(labels)


def experiment_names(experiments: Sequence[Experiment]) -> list[str]:
    """Give each experiment on one test set a name of its own, which shows no folder."""
    shorten = PathShortener(result for one in experiments for result in one.results).shorten
    labels = [sorted(shorten(result.label) for result in one.results) for one in experiments]
    names = [
        experiment.given_name or _shared_name(own_labels)
        for experiment, own_labels in zip(experiments, labels, strict=True)
    ]
    return [
        name if names.count(name) == 1 else own_labels[0]
        for name, own_labels in zip(names, labels, strict=True)
    ]


def _student_p_value(t_statistic: float, degrees_of_freedom: int) -> float:
    """Return the two-sided p-value of Student's t distribution."""
    # With t = sqrt(degrees) * tan(angle), the density is proportional to cos(angle)^(degrees - 1).
    angles = (np.arange(_INTEGRATION_STEPS) + 0.5) / _INTEGRATION_STEPS * math.pi / 2
    density = np.cos(angles) ** (degrees_of_freedom - 1)
    observed_angle = math.atan(abs(t_statistic) / math.sqrt(degrees_of_freedom))
    return float(density[angles >= observed_angle].sum() / density.sum())


def p_value_over_seeds(first: Sequence[float], second: Sequence[float]) -> float | None:
    """Return the p-value of Student's t-test on two lists of scores, or None if both have one."""
    degrees_of_freedom = len(first) + len(second) - 2
    if not degrees_of_freedom:
        return None
    squares = sum(statistics.pvariance(values) * len(values) for values in (first, second))
    standard_error = math.sqrt(squares / degrees_of_freedom * (1 / len(first) + 1 / len(second)))
    difference = statistics.fmean(first) - statistics.fmean(second)
    if not standard_error:
        return 0.0 if difference else 1.0
    return _student_p_value(difference / standard_error, degrees_of_freedom)


class Lead(NamedTuple):
    """How far the best experiment is ahead of a rival."""

    rival: Experiment
    difference: float
    p: float | None  # None if there are too few videos, or if the two saw different videos

    @property
    def is_significant(self) -> bool:
        return self.p is not None and self.p < SIGNIFICANCE_LEVEL


def _lead_over(best: Experiment, rival: Experiment) -> Lead:
    """Test two experiments over videos and over seeds. The larger p-value counts."""
    difference = best.mean - rival.mean
    if not saw_same_videos(best.results[0], rival.results[0]):
        return Lead(rival, difference, p=None)
    over_videos = paired_test(best.by_video, rival.by_video)
    if over_videos["interval"] is None:
        return Lead(rival, difference, p=None)
    over_seeds = p_value_over_seeds(best.values, rival.values) or 0.0
    return Lead(rival, difference, p=max(over_videos["p"], over_seeds))


def lead_of_best(experiments: Sequence[Experiment]) -> Lead | None:
    """Return the first experiment's lead over the first rival that it does not clearly beat.

    If it beats them all, return its lead over the second. A single experiment has no lead.
    """
    best, *rivals = experiments
    leads = []
    for rival in rivals:
        leads.append(_lead_over(best, rival))
        if not leads[-1].is_significant:
            return leads[-1]
    return leads[0] if leads else None
