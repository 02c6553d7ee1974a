"""Computing every metric of the table on one split."""

from pkgutil import resolve_name
from typing import Any

from vqa.common.console import working
from vqa.metrics.measurements import Measurements, ScoringInput
from vqa.metrics.table import headline_for, metrics_for


def _measure_all(records: str, split: ScoringInput) -> Measurements:
    """Compute every metric for "questions" or "dialogues" on a split, and merge the results."""
    merged = Measurements()
    # `compute` is "module:function". Metrics that share a function need only one call.
    for function_name in dict.fromkeys(metric.compute for metric in metrics_for(records)):
        measured: Measurements = resolve_name(function_name)(split)
        merged.values.update(measured.values)
        merged.intervals.update(measured.intervals)
        merged.by_video.update(measured.by_video)
        merged.other_fields.update(measured.other_fields)
        for control, values in measured.controls.items():
            merged.controls.setdefault(control, {}).update(values)
    return merged


def score_split(records: str, split: ScoringInput) -> dict[str, Any]:
    """Score a split of "questions" or "dialogues", and return the figures as fields of `Scores`.

    Examples without a label are left out, and are not counted in `examples`.
    """
    with working("Scoring"):
        measured = _measure_all(records, split)
    headline_metric = headline_for(records)  # the metric by which runs are ranked
    by_video = measured.by_video[headline_metric.key]  # video -> [sum of scores, count]
    return {
        "examples": int(sum(count for _, count in by_video.values())),
        "metrics": measured.values,
        "intervals": measured.intervals,
        "controls": measured.controls,
        **measured.other_fields,
        "by_video": by_video,
    }
