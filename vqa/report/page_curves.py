"""The learning curves that the HTML page draws."""

import numpy as np

from vqa.metrics.table import metrics_for
from vqa.report.result import Result
from vqa.stores.runs.folders import RunFolder

MAX_CURVE_POINTS = 300

Curve = list[tuple[int, float]]  # steps with their values


def thin_curve(points: Curve) -> Curve:
    """Shorten a long curve, keeping both ends and the lowest and highest point of each stretch."""
    if len(points) <= MAX_CURVE_POINTS:
        return points
    values = np.array([value for _, value in points])
    kept = {0, len(points) - 1}
    for stretch in np.array_split(np.arange(len(points)), MAX_CURVE_POINTS // 2):
        kept.add(stretch[values[stretch].argmin()])
        kept.add(stretch[values[stretch].argmax()])
    return [points[index] for index in sorted(kept)]


def learning_curves(result: Result) -> dict[str, Curve]:
    """Read the curves in a run's training log, by their titles. Untrained runs have none."""
    was_trained = result.training and result.training.steps
    if not isinstance(result.folder, RunFolder) or not was_trained:
        return {}
    titles = {"loss": "Training loss", "val_loss": "Validation loss"}
    for metric in metrics_for(result.records):
        titles[f"val_{metric.key}"] = f"Validation {metric.heading}"
    titles["val_perplexity"] = "Validation perplexity"

    log = list(result.folder.lines(result.folder.log_file))
    curves = {}
    for key, title in titles.items():
        # Five significant digits keep the page small.
        points = [(line["step"], float(f"{line[key]:.5g}")) for line in log if key in line]
        if points:
            curves[title] = thin_curve(points)
    return curves
