"""Calibrating confidences on validation data, and measuring them."""

import numpy as np
import pytest

import vqa
from vqa.common.errors import DamageError
from vqa.evaluate import calibration, evaluator
from vqa.metrics import confidence
from vqa.metrics.measurements import ScoringInput
from vqa.stores.runs.calibration import Calibration
from vqa.stores.runs.examples import read_examples
from vqa.stores.runs.folders import RunFolder
from vqa.tasks.dsr.task import BaseDsrTask

RAW_CONFIDENCE = 0.99


def fitted(confidences, is_right):
    slope, intercept = calibration.fit_slope_and_intercept(confidences, np.array(is_right))
    return Calibration(slope=slope, intercept=intercept, records="questions", examples=0)


def test_the_fit_recovers_a_known_overconfidence():
    generator = np.random.default_rng(0)
    logits = generator.normal(0, 3, 5000)
    is_right = generator.random(5000) < 1 / (1 + np.exp(-(0.5 * logits - 1)))
    fit = fitted(1 / (1 + np.exp(-logits)), is_right)
    assert (fit.slope, fit.intercept) == pytest.approx((0.5, -1), abs=0.07)


@pytest.mark.parametrize(
    ("confidences", "is_right"),
    [
        ([0.6], [True]),
        ([1.0] * 20, [True] * 20),
        ([0.0, 1.0] * 10, [False] * 20),
        ([0.1, 0.9] * 200, [True, False] * 200),
    ],
)
def test_degenerate_validation_gives_a_rising_map_short_of_certainty(confidences, is_right):
    fit = fitted(confidences, is_right)
    values = [fit.apply(raw) for raw in (0, 0.2, 0.5, 0.8, 1)]
    assert values == sorted(set(values)) and 0 < values[0] < values[-1] < 1
    mean = np.mean([fit.apply(raw) for raw in confidences])
    assert mean == pytest.approx(np.mean(is_right), abs=2 / (len(is_right) + 2))


def measured(rows):
    examples = [
        {"video": "v", "answer": "a", "prediction": answer}
        | ({} if value is None else {"confidence": value})
        for value, answer in rows
    ]
    return confidence.score(ScoringInput(lambda: examples))


def test_the_measures_equal_a_calculation_by_hand():
    result = measured([(1.0, "a"), (0.9, "b"), (0.5, "a"), (0.5, "b"), (0.0, "b"), (None, None)])
    assert result.values == {
        "calibration_error": pytest.approx(2 * (0.95 - 0.5) / 5),
        "surest_half_accuracy": pytest.approx((1 + 0 + 0.5) / 3),
    }
    bins = result.other_fields["reliability"]
    assert [(row["low"], row["examples"]) for row in bins] == [(0, 1), (0.5, 2), (0.9, 2)]
    assert not measured([(None, "a")]).values


def test_a_reply_is_right_by_the_rule_of_the_page():
    examples = [
        {"video": "v", "references": ["it is red"], "prediction": reply, "confidence": 0.75}
        for reply in ("It is red.", "it is blue")
    ]
    assert confidence.score(ScoringInput(lambda: examples)).values["calibration_error"] == 0.25


def test_a_huge_validation_split_is_sampled_by_video_and_always_alike(toy, monkeypatch):
    monkeypatch.setattr(calibration, "MAX_VIDEOS", 3)
    monkeypatch.setitem(calibration.MAX_RECORDS, "questions", 4)
    table = vqa.open_store(toy.store).records("open", "train")
    sample = list(calibration.sample_for_calibration(table))
    assert len(sample) == 4 and len({record.video for record in sample}) <= 3
    assert sample == list(calibration.sample_for_calibration(table))


@pytest.fixture
def overconfident(monkeypatch):
    """Make DSR equally sure of every answer, and list the batches that it predicts."""
    real_predict = BaseDsrTask.predict
    batches = []

    def predict(task, model, batch):
        batches.append(batch)
        predictions = real_predict(task, model, batch)
        return [prediction._replace(confidence=RAW_CONFIDENCE) for prediction in predictions]

    monkeypatch.setattr(BaseDsrTask, "predict", predict)
    return batches


@pytest.mark.slow
def test_a_run_is_calibrated_on_validation_and_resumes(toy, overconfident, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(evaluator, "fit_calibration", lambda *_: 1 / 0)
        toy.train("dsr", "run", epochs=1, controls=False)
    overconfident.clear()
    run = RunFolder(toy.train("dsr", "run", epochs=1, controls=False))
    assert not overconfident  # Both passes came from the journal.

    value = run.calibration().apply(RAW_CONFIDENCE)
    assert value == pytest.approx(run.training().validation["accuracy"], abs=0.1)
    assert {example["confidence"] for example in read_examples(run, "test")} == {value}
    (scores,) = run.results().splits
    assert scores.confidence == "calibrated"
    assert vqa.predict(run.path)[0]["metrics"] == scores.metrics

    run.calibration_file.unlink()
    with pytest.raises(DamageError, match=r"calibration\.json"):
        vqa.predict(run.path, name="again")
