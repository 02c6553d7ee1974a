"""The panels of `vqa report --plot`. Each draws some experiments on one test set."""

import textwrap
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogFormatter, MaxNLocator

from vqa.metrics.metric import Metric
from vqa.metrics.resampling import MIN_VIDEOS, bootstrap_interval
from vqa.metrics.table import validation_metric
from vqa.report.experiments import Experiment
from vqa.report.outcomes import ALL_TYPES, ExampleIndex, judge_runs
from vqa.report.result import Result
from vqa.report.sheet import one_line
from vqa.stores.runs.folders import RunFolder

MAX_TYPES = 8
_MAX_LOSS_POINTS = 60
_MARKERS_PER_CURVE = 4
_TYPE_LABEL_WIDTH = 20  # characters
_LONGEST_TYPE_NAME = 24
_GREY = "0.6"


class Series(NamedTuple):
    """An experiment with its name, and the colour, marker and dashes that identify it."""

    name: str
    experiment: Experiment
    style: dict[str, Any]


def _with_unit(metric: Metric) -> str:
    return f"{metric.heading} (%)" if metric.format.percent else metric.heading


def _training_log(result: Result) -> list[dict[str, Any]]:
    """Read a run's training log. Evaluations and models that were not trained have none."""
    folder = result.folder
    if not (isinstance(folder, RunFolder) and result.training and result.training.steps):
        return []
    return list(folder.lines(folder.log_file))


def _curve(log: Sequence[dict[str, Any]], key: str) -> np.ndarray:
    """Return the (points, 2) steps and values of one logged figure."""
    return np.array([(line["step"], line[key]) for line in log if key in line], float)


def _averaged(curve: np.ndarray) -> np.ndarray:
    """Average a long curve over equal stretches, so that its noise does not hide other curves."""
    stretches = np.array_split(curve, min(len(curve), _MAX_LOSS_POINTS))
    return np.array([stretch.mean(0) for stretch in stretches])


def _draw_curve(axes: Axes, curve: np.ndarray, style: dict[str, Any]) -> None:
    every = max(1, len(curve) // _MARKERS_PER_CURVE)
    axes.plot(*curve.T, **style, markevery=(min(every // 2, len(curve) - 1), every))
    axes.set_xlabel("step")
    axes.xaxis.set_major_locator(MaxNLocator(3, integer=True))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))


def has_curves(series: Sequence[Series]) -> bool:
    return any(_training_log(one.experiment.results[0]) for one in series)


def draw_curves(loss_axes: Axes, validation_axes: Axes, series: Sequence[Series]) -> None:
    """Draw the training loss and the validation score, with a line for each seed."""
    results = [result for one in series for result in one.experiment.results]
    metric = validation_metric(next((key for run in results for key in run.validation), "loss"))
    scale = 100 if metric.format.percent else 1
    for one in series:
        for result in one.experiment.results:
            log = _training_log(result)
            if len(losses := _curve(log, "loss")):
                _draw_curve(loss_axes, _averaged(losses), one.style)
            if len(scores := _curve(log, f"val_{metric.key}")):
                _draw_curve(validation_axes, scores * [1, scale], one.style)
    loss_axes.set_ylabel("training loss")
    validation_axes.set_ylabel(f"validation {_with_unit(metric)}")
    if metric.key == "perplexity":  # It starts near the size of the vocabulary.
        validation_axes.set_yscale("log")
        validation_axes.yaxis.set_major_formatter(LogFormatter())
        validation_axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(1.5, 0.4)))


def index_types(series: Sequence[Series]) -> ExampleIndex:
    return ExampleIndex.read(series[0].experiment.results[0], max_types=MAX_TYPES)


def _type_label(name: str, index: ExampleIndex) -> str:
    """Wrap a type's name and its number of examples, and say if it has no interval."""
    rows = index.rows_by_type[name]
    text = "all" if name == ALL_TYPES else one_line(name)
    if len(text) > _LONGEST_TYPE_NAME:
        text = text[:_LONGEST_TYPE_NAME] + "\N{HORIZONTAL ELLIPSIS}"
    caveat = "" if len(np.unique(index.videos[rows])) >= MIN_VIDEOS else ", no interval"
    return textwrap.fill(f"{text} ({len(rows):,}{caveat})", _TYPE_LABEL_WIDTH)


def draw_types(axes: Axes, series: Sequence[Series], index: ExampleIndex) -> None:
    """Draw each experiment's mean score on each type of question, with its 95% interval."""
    metric = series[0].experiment.metric
    scale = 100 if metric.format.percent else 1
    offsets = np.linspace(-0.5, 0.5, len(series) + 2)[1:-1]
    for one, offset in zip(series, offsets, strict=True):
        mean_over_seeds = judge_runs(one.experiment.results).scores.mean(0, keepdims=True)
        for row, name in enumerate(index.rows_by_type):
            (sums,), counts = index.sums_by_video(mean_over_seeds, name)
            height = row + offset
            if interval := bootstrap_interval(np.column_stack([sums, counts])):
                axes.plot(np.multiply(interval, scale), [height] * 2, color=one.style["color"])
            axes.plot(scale * sums.sum() / counts.sum(), height, **one.style)
    labels = [_type_label(name, index) for name in index.rows_by_type]
    axes.set_yticks(range(len(labels)), labels)
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    for row in range(0, len(labels), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="0.95", linewidth=0, zorder=0)
    axes.set_xlabel(f"{_with_unit(metric)}, with 95% intervals")


def _pooled_bins(experiment: Experiment) -> np.ndarray:
    """Return each bin's mean confidence, accuracy and size over all seeds, as (bins, 3)."""
    totals: dict[float, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for result in experiment.results:
        for row in result.scores.reliability or ():
            totals[row["low"]] += row["examples"] * np.array(
                [row["confidence"], row["accuracy"], 1]
            )
    bins = np.array([totals[low] for low in sorted(totals)]).reshape(-1, 3)
    bins[:, :2] /= bins[:, 2:]
    return bins


def has_confidences(series: Sequence[Series]) -> bool:
    return any(len(_pooled_bins(one.experiment)) for one in series)


def draw_calibration(axes: Axes, series: Sequence[Series]) -> None:
    """Draw accuracy against confidence. A marker's area grows with its bin's share of answers."""
    axes.plot([0, 100], [0, 100], color=_GREY, linewidth=0.5)
    for one in series:
        confidences, accuracies, sizes = _pooled_bins(one.experiment).T
        if len(sizes):
            points = (100 * confidences, 100 * accuracies)
            axes.plot(*points, color=one.style["color"], linestyle=one.style["linestyle"])
            axes.scatter(
                *points,
                s=4 + 60 * sizes / sizes.sum(),
                marker=one.style["marker"],
                edgecolors=one.style["color"],
                facecolors=one.style["markerfacecolor"],
                linewidths=0.7,
                zorder=3,
            )
    axes.set(xlim=(-3, 103), ylim=(-3, 103), xlabel="confidence (%)", ylabel="right answers (%)")
