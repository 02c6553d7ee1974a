"""Fitting a run's calibration to its validation predictions, by Platt scaling (Platt, 1999)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from vqa.datasets.benchmarks import avsd
from vqa.metrics.confidence import right_answers
from vqa.metrics.measurements import ScoringInput
from vqa.metrics.prediction import Prediction
from vqa.stores.features.tables import Table
from vqa.stores.runs.calibration import Calibration, log_odds
from vqa.stores.runs.examples import make_example

# Two parameters need no more than this, and a reply costs far more than an answer.
MAX_VIDEOS = 500
MAX_RECORDS = {"questions": 5000, "dialogues": 500}
_LOG_SLOPE_PRIOR_STD = 1.0
_INTERCEPT_PRIOR_STD = 2.0


def sample_for_calibration(validation: Table) -> Table:
    """Return the validation records, or a seeded sample of them if there are very many.

    Videos are sampled first, because reading a video costs more than another question about it.
    """
    generator = np.random.default_rng(0)
    video_codes = validation.columns["video"].codes
    chosen_videos = generator.permutation(np.unique(video_codes))[:MAX_VIDEOS]
    rows = np.flatnonzero(np.isin(video_codes, chosen_videos))
    chosen_rows = generator.permutation(rows)[: MAX_RECORDS[validation.attributes["kind"]]]
    return validation.take(np.sort(chosen_rows))


def _smoothed_targets(is_right: np.ndarray) -> np.ndarray:
    """Return Platt's targets, which stay short of 0 and 1 by more if there are few examples."""
    right_count = is_right.sum()
    wrong_count = len(is_right) - right_count
    return np.where(is_right, (right_count + 1) / (right_count + 2), 1 / (wrong_count + 2))


def fit_slope_and_intercept(confidences: Sequence[float], is_right: np.ndarray) -> list[float]:
    """Fit a logistic regression from the raw confidences' log-odds to whether answers are right.

    A Gaussian prior centres on the map that changes nothing, so a few examples move it little.
    """
    inputs = torch.tensor([log_odds(value) for value in confidences], dtype=torch.float64)
    targets = torch.from_numpy(_smoothed_targets(is_right))
    log_slope = torch.zeros((), dtype=torch.float64, requires_grad=True)
    intercept = torch.zeros((), dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS(
        [log_slope, intercept], max_iter=200, line_search_fn="strong_wolfe"
    )

    def loss_with_gradients() -> Tensor:
        optimizer.zero_grad()
        logits = log_slope.exp() * inputs + intercept
        misfit = binary_cross_entropy_with_logits(logits, targets, reduction="sum")
        prior = (log_slope / _LOG_SLOPE_PRIOR_STD) ** 2 + (intercept / _INTERCEPT_PRIOR_STD) ** 2
        loss = (misfit + prior / 2) / len(targets)
        loss.backward()
        return loss.detach()

    optimizer.step(loss_with_gradients)
    return [log_slope.exp().item(), intercept.item()]


def fit_calibration(validation: Table, predictions: Sequence[Prediction]) -> Calibration | None:
    """Fit a calibration to labelled records' predictions. Return None if none has a confidence."""
    examples = []
    confidences = []
    for record, prediction in zip(validation, predictions, strict=True):
        if prediction.confidence is not None:
            examples.append(make_example(record, prediction.answer, controls={}))
            confidences.append(prediction.confidence)
    if not examples:
        return None
    kind = validation.attributes["kind"]
    stop_words = validation.attributes.get("stop_words", avsd.STOP_WORDS["dstc8"])
    is_right = right_answers(kind, ScoringInput(lambda: examples, stop_words))
    slope, intercept = fit_slope_and_intercept(confidences, is_right)
    return Calibration(slope=slope, intercept=intercept, records=kind, examples=len(examples))


def calibrated(prediction: Prediction, calibration: Calibration) -> Prediction:
    """Return the prediction with its raw confidence, if it has one, calibrated."""
    if prediction.confidence is None:
        return prediction
    return prediction._replace(confidence=calibration.apply(prediction.confidence))
