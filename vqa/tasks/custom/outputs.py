"""Checking what a custom model's `predict` returns for one record."""

import math
import operator
from collections.abc import Mapping
from typing import Any

from vqa.common.errors import VqaError
from vqa.datasets.records import Question, Record
from vqa.metrics.prediction import Prediction

_KEYS = {"answer", "confidence", "evidence"}


def checked_prediction(record: Record, output: Any) -> Prediction:
    """Turn a bare answer, or a dict with an answer, confidence and evidence, into a prediction."""
    if not isinstance(output, Mapping):
        return Prediction(_checked_answer(record, output))
    if "answer" not in output or not output.keys() <= _KEYS:
        raise _refusal(record, output, "a dict with answer, and perhaps confidence and evidence")
    return Prediction(
        _checked_answer(record, output["answer"]),
        confidence=_checked_confidence(record, output.get("confidence")),
        evidence=_checked_evidence(record, output.get("evidence")),
    )


def _refusal(record: Record, value: Any, wanted: str) -> VqaError:
    return VqaError(f"`predict` gave {value!r:.80} for {record.id}, and should give {wanted}.")


def _checked_answer(record: Record, answer: Any) -> str | int:
    """What `predict` gave, as a text or, for a question with options, as an option's number."""
    options = record.options if isinstance(record, Question) else ()
    if isinstance(answer, str):
        if not options:
            return answer
        if answer in options:
            return options.index(answer)
    elif hasattr(answer, "__index__") and 0 <= operator.index(answer) < len(options):
        return operator.index(answer)  # It may be a NumPy or torch integer.
    raise _refusal(record, answer, "an option's number, from 0" if options else "text")


def _checked_confidence(record: Record, confidence: Any) -> float | None:
    """The confidence as a float. It may be given as a NumPy or torch number."""
    if confidence is None:
        return None
    wanted = "a confidence from 0 to 1"
    try:
        value = float(confidence)
    except (TypeError, ValueError, RuntimeError):
        raise _refusal(record, confidence, wanted) from None
    if not 0 <= value <= 1:
        raise _refusal(record, confidence, wanted)
    return value


def _checked_evidence(record: Record, evidence: Any) -> tuple[float, float] | None:
    """The evidence as two floats, or None if they are NaN, as unknown `seconds` are."""
    if evidence is None:
        return None
    wanted = "evidence as (start, end) in seconds, the start first"
    try:
        start, end = map(float, evidence)
    except (TypeError, ValueError, RuntimeError):
        raise _refusal(record, evidence, wanted) from None
    if math.isnan(start) and math.isnan(end):
        return None
    if isinstance(evidence, str) or not -math.inf < start <= end < math.inf:
        raise _refusal(record, evidence, wanted)
    return max(start, 0.0), max(end, 0.0)  # A margin around the first frame may reach below 0.
