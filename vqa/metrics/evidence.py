"""How well the span that an answer rests on matches the gold evidence, as NExT-GQA scores it.

IoU is the overlap over the union, and IoP is the overlap over the predicted span.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from vqa.metrics.accuracy import is_correct
from vqa.metrics.measurements import Measurements, ScoringInput
from vqa.metrics.resampling import bootstrap_interval
from vqa.stores.runs.examples import Example

KEYS = ("miou", "iou_03", "iou_05", "miop", "iop_03", "iop_05", "acc_gqa")
FLOORS = ("whole_video", "random_span")  # their names among the controls
_RANDOM_SPAN_POSITIONS = 200


def best_iou_and_iop(spans: np.ndarray, gold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the IoU and IoP of each of the spans (S, 2), each with its best gold span (G, 2).

    A span of no length has an IoU of 0, and an IoP of 1 if it lies in a gold span.
    """
    starts, ends = spans[:, :1], spans[:, 1:]
    gold_starts, gold_ends = gold.T
    overlaps = np.minimum(ends, gold_ends) - np.maximum(starts, gold_starts)  # negative if apart
    unions = np.maximum(ends, gold_ends) - np.minimum(starts, gold_starts)
    lengths = ends - starts
    with np.errstate(divide="ignore", invalid="ignore"):
        iou = np.where(lengths > 0, overlaps / unions, 0)
        iop = np.where(lengths > 0, overlaps / lengths, overlaps >= 0)
    return iou.max(1).clip(0), iop.max(1).clip(0)


def _mean_scores(example: Example, spans: Sequence[Sequence[float]] | np.ndarray) -> np.ndarray:
    """Return an example's score for each of `KEYS`, averaged over spans. No span scores zero."""
    if not len(spans):
        return np.zeros(len(KEYS))
    iou, iop = best_iou_and_iop(np.array(spans, float), np.array(example["gold_evidence"], float))
    is_right = "answer" in example and is_correct(example, example["prediction"])
    is_grounded = iop >= 0.5
    scores = [iou, iou >= 0.3, iou >= 0.5, iop, iop >= 0.3, is_grounded, is_grounded & is_right]
    return np.mean(scores, axis=1)


def _random_spans(span: Sequence[float], clip: Sequence[float]) -> np.ndarray:
    """Slide a span across the clip in even steps. Their mean score is a random span's expected."""
    clip_start, clip_end = clip
    length = min(span[1] - span[0], clip_end - clip_start)
    fractions = (np.arange(_RANDOM_SPAN_POSITIONS) + 0.5) / _RANDOM_SPAN_POSITIONS
    starts = clip_start + fractions * (clip_end - clip_start - length)
    return np.stack([starts, starts + length], axis=1)


def _latest_times(examples: Sequence[Example]) -> dict[str, float]:
    """Return each video's latest end of any gold or predicted span."""
    latest: dict[str, float] = defaultdict(float)
    for example in examples:
        _, predicted_end = example.get("evidence", (0, 0))
        gold_ends = [end for _, end in example["gold_evidence"]]
        latest[example["video"]] = max(latest[example["video"]], predicted_end, *gold_ends)
    return latest


def _clip_of(example: Example, assumed_length: float) -> tuple[float, float]:
    """Return the start and end of what the model was shown: the video, or the record's span."""
    start = example.get("start", 0.0)
    end = example.get("end") or example.get("video_seconds") or assumed_length
    return start, max(start, end)


def score(split: ScoringInput) -> Measurements:
    """Score the evidence of the examples that have gold evidence, beside two floors.

    An example without a predicted span scores zero. The result is empty if none has one.
    """
    examples = [example for example in split.labelled_examples() if "gold_evidence" in example]
    if not any("evidence" in example for example in examples):
        return Measurements()
    latest_times = _latest_times(examples)
    scores = defaultdict(list)  # for the model and each floor, a row for each example
    for example in examples:
        clip = _clip_of(example, assumed_length=latest_times[example["video"]])
        span = example.get("evidence")
        scores["model"].append(_mean_scores(example, [span] if span else []))
        scores["whole_video"].append(_mean_scores(example, [clip]))
        scores["random_span"].append(
            _mean_scores(example, _random_spans(span, clip) if span else [])
        )

    keys = KEYS if "answer" in examples[0] else KEYS[:-1]  # A dialogue has no accuracy.
    means: dict[str, dict[str, float | None]] = {
        source: dict(zip(keys, np.mean(rows, axis=0).tolist(), strict=False))
        for source, rows in scores.items()
    }
    _, video_indices = np.unique([example["video"] for example in examples], return_inverse=True)
    counts = np.bincount(video_indices)
    intervals = {
        key: bootstrap_interval(np.column_stack([np.bincount(video_indices, column), counts]))
        for key, column in zip(keys, np.transpose(scores["model"]), strict=False)
    }
    return Measurements(
        values=means.pop("model"),
        intervals=intervals,
        controls=means,
        other_fields={"evidence_counts": _count_examples(examples)},
    )


def _count_examples(examples: Sequence[Example]) -> dict[str, int]:
    return {
        "examples": len(examples),
        "without_span": sum("evidence" not in example for example in examples),
        "length_assumed": sum(
            not (example.get("end") or example.get("video_seconds")) for example in examples
        ),
    }
