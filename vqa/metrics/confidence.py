"""How well a model's confidence tells its right answers from its wrong ones."""

from pkgutil import resolve_name

import numpy as np

from vqa.metrics.measurements import Measurements, ScoringInput
from vqa.metrics.table import headline_for

BINS = 10  # of equal width, from 0 to 1


def right_answers(records: str, split: ScoringInput) -> np.ndarray:
    """Return whether each labelled example is right, by the headline metric's rule."""
    headline = headline_for(records).headline
    assert headline is not None
    return resolve_name(headline.judge)([split]).right[0]


def reliability_bins(confidences: np.ndarray, is_right: np.ndarray) -> list[dict[str, float]]:
    """Return the bounds, size, mean confidence and accuracy of each bin that has any answer.

    A bin includes its lower bound, and the last includes 1 too.
    """
    bin_indices = np.minimum((confidences * BINS).astype(int), BINS - 1)
    bins = []
    for index in np.unique(bin_indices).tolist():
        in_bin = bin_indices == index
        bins.append(
            {
                "low": index / BINS,
                "high": (index + 1) / BINS,
                "examples": int(in_bin.sum()),
                "confidence": float(confidences[in_bin].mean()),
                "accuracy": float(is_right[in_bin].mean()),
            }
        )
    return bins


def calibration_error(bins: list[dict[str, float]]) -> float:
    """Return the gap between a bin's confidence and its accuracy, averaged over the answers."""
    gaps = [abs(row["confidence"] - row["accuracy"]) for row in bins]
    return float(np.average(gaps, weights=[row["examples"] for row in bins]))


def surest_half_accuracy(confidences: np.ndarray, is_right: np.ndarray) -> float:
    """Return the accuracy of the more confident half of the answers, rounded up.

    Answers that tie at the boundary share the remaining places, so their order does not matter.
    """
    places = (len(confidences) + 1) // 2
    boundary = np.sort(confidences)[-places]
    surer = is_right[confidences > boundary]
    tied = is_right[confidences == boundary]
    return float((surer.sum() + (places - len(surer)) * tied.mean()) / places)


def score(split: ScoringInput) -> Measurements:
    """Measure the answers' confidences. The result is empty if no answer has one.

    An answer without a confidence is in no bin, and counts as the least sure.
    """
    records = "questions"
    stated = []
    for example in split.labelled_examples():
        stated.append(example.get("confidence", -1.0))
        if "references" in example:
            records = "dialogues"
    confidences = np.array(stated, float)
    has_confidence = confidences >= 0
    if not has_confidence.any():
        return Measurements()
    is_right = right_answers(records, split)
    bins = reliability_bins(confidences[has_confidence], is_right[has_confidence])
    return Measurements(
        values={
            "calibration_error": calibration_error(bins),
            "surest_half_accuracy": surest_half_accuracy(confidences, is_right),
        },
        other_fields={"reliability": bins},
    )
