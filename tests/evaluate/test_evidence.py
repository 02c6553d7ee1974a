"""Gold evidence: how it is read, that it stays a label, and how predicted spans are scored."""

import json
from pathlib import Path

import numpy as np
import pytest

import vqa
from tests import helpers
from vqa.common.errors import VqaError
from vqa.datasets.layouts import find_sources, recognise
from vqa.datasets.read_options import ReadOptions
from vqa.evaluate import outside
from vqa.evaluate.scoring_request import ScoringRequest
from vqa.extract import annotations
from vqa.metrics import evidence
from vqa.metrics.measurements import ScoringInput
from vqa.stores.features import parses, tables
from vqa.stores.features.store import Store
from vqa.stores.runs.examples import read_examples
from vqa.stores.runs.folders import EvaluationFolder
from vqa.tasks.dsr.task import BaseDsrTask

QUESTIONS = [
    ("video_id", "qid", "question", "answer"),
    ("7", "1", "What?", "red"),
    ("7", "2", "Who?", "dog"),
    ("8", "1", "What?", "blue"),
    ("8", "2", "Where?", "home"),
]
GSUB = {
    "7": {"duration": 20, "location": {"1": [[0, 4], [10, 20]], "2": [[5, 10]]}},
    "8": {"duration": 10, "location": {"1": [[2, 4]]}},
}


def write_json(name, value):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(json.dumps(value))
    return Path(name)


def score(predictions, evidence_files=(), **more):
    request = ScoringRequest(
        predictions=write_json("predictions.json", predictions),
        references=Path("val.csv"),
        reading=ReadOptions(evidence_files=evidence_files),
        **more,
    )
    return outside.score(request)


@pytest.fixture
def predictions():
    helpers.write_csv(Path("val.csv"), QUESTIONS)
    return {
        "7_1": {"prediction": "red", "evidence": [2, 6], "confidence": 0.95},
        "7_2": {"prediction": "cat", "evidence": [6, 6], "confidence": 0.25},
        "8_1": {"prediction": "blue", "confidence": 0.95},
        "8_2": {"prediction": "home", "evidence": [0, 1], "confidence": 0.95},
    }


def test_iou_and_iop_each_take_their_own_best_gold_span():
    spans = np.array([[0, 10], [5, 5], [30, 30], [101, 102]])
    iou, iop = evidence.best_iou_and_iop(spans, np.array([[0, 4], [4, 24]]))
    assert (iou.tolist(), iop.tolist()) == ([0.4, 0, 0, 0], [0.6, 1, 0, 0])


def test_scores_and_floors_equal_a_calculation_by_hand(predictions):
    result = score(predictions, (write_json("labels/spans.json", GSUB),))
    thirds = {"miou": 1 / 3, "iou_03": 1, "iou_05": 0, "miop": 1.5, "iop_03": 2, "iop_05": 2}
    expected = {key: value / 3 for key, value in (thirds | {"acc_gqa": 1}).items()}
    assert {key: result["metrics"][key] for key in expected} == pytest.approx(expected)
    assert result["controls"]["whole_video"]["miop"] == pytest.approx((0.5 + 0.25 + 0.2) / 3)
    # Of the starts from 0 to 16, those to 2 and from 8 put half of 4 s in a gold span.
    assert result["controls"]["random_span"]["iop_05"] == pytest.approx((10 / 16 + 5 / 20) / 3)
    assert result["evidence_counts"] == {"examples": 3, "without_span": 1, "length_assumed": 0}
    assert result["metrics"]["calibration_error"] == pytest.approx((3 * 0.05 + 0.25) / 4)


def test_intervals_resample_videos_and_a_dialogue_has_no_accuracy():
    examples = [
        {"video": str(n), "references": ["no"], "gold_evidence": [[0, 1]], "evidence": [0, 1 + n]}
        for n in range(40)
    ]
    measured = evidence.score(ScoringInput(lambda: examples))
    assert set(measured.intervals) == set(evidence.KEYS) - {"acc_gqa"}
    low, high = measured.intervals["miou"]
    assert 0 < low < measured.values["miou"] < high < 0.25


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"evidence": [6, 2]}, "reversed"),
        ({"evidence": [1, 2, 3]}, "a start and an end"),
        ({"evidence": [[1, 2], [3, 4]]}, "has 2 spans"),
        ({"evidence": [1, None]}, "lacks a start or an end"),
        ({"confidence": 85}, "from 0 to 1"),
        ({"confidence": "high"}, "from 0 to 1"),
    ],
)
def test_a_bad_span_or_confidence_is_refused_unless_its_column_is_off(predictions, change, message):
    predictions["7_1"] |= change
    with pytest.raises(VqaError, match=message):
        score(predictions)
    off = {"confidence": "none", "prediction_evidence": "none"}
    assert score(predictions, prediction_columns=off)["metrics"] == {"accuracy": 0.75}


@pytest.mark.parametrize(
    ("content", "message"),
    [({"9": GSUB["8"]}, "none of the questions"), ({"7": {"location": {"1": [3]}}}, "location")],
)
def test_a_wrong_file_of_evidence_is_refused(predictions, content, message):
    with pytest.raises(VqaError, match=message):
        score(predictions, (write_json("other.json", content),))


@pytest.mark.parametrize(
    ("cells", "spans"),
    [
        ({"evidence_start": "0:01.5", "evidence_end": 4}, ((1.5, 4),)),
        ({"evidence": [1.5, 4]}, ((1.5, 4),)),
        ({"evidence": "[[0, 1], [2, 3]]"}, ((0, 1), (2, 3))),
        ({"evidence": ["0-1", "2-3"]}, ((0, 1), (2, 3))),
        ({"evidence": [{"start": 0, "end": 1}]}, ((0, 1),)),
        ({"evidence": "It is well-known."}, None),
        ({"evidence": ["a dog", "barks"]}, None),
    ],
)
@pytest.mark.parametrize(
    "text", [{"question": "Q?", "answer": "no"}, {"dialog": [{"question": "Q?", "answer": "no"}]}]
)
def test_evidence_in_a_row_is_read_and_crops_nothing(cells, spans, text):
    path = write_json("test.json", [{"video": "v", **text, **cells}])
    ((_, record),) = recognise(path)[0].read()
    assert (record.gold_evidence and record.gold_evidence.spans) == spans
    assert record.clip == "v"


@pytest.mark.parametrize("named", [False, True])
def test_evidence_joins_stored_records_without_changing_them(predictions, named):
    store = helpers.write_toy_features(Path("store"), helpers.toy_videos())

    def extract(*arguments):
        changed = annotations.read_changed(store, find_sources(arguments, [], ReadOptions()))
        annotations.write(store, changed)
        return changed

    (before,) = extract("val.csv").values()
    gsub = write_json("labels/gsub_val.json" if named else "gsub_val.json", GSUB)
    arguments = ["val.csv", str(gsub)] if named else ["val.csv"]
    assert extract(*arguments) and not extract(*arguments)
    after = tables.read_table(Store(store.path), "questions", "val")
    assert after.attributes["source"] == before.attributes["source"]
    assert list(after) == list(before)  # so no model can see the evidence
    assert (after.gold_evidence(2), after.gold_evidence(3)) == ((((2, 4),), 10), None)


@pytest.mark.slow
def test_a_run_scores_evidence_that_its_model_never_sees(toy, cli, own_store, monkeypatch):
    run = toy.train("dsr", "run", epochs=1, controls=False)
    real_predict = BaseDsrTask.predict

    def predict(task, model, batch):
        return [item._replace(evidence=(0.0, 1.0)) for item in real_predict(task, model, batch)]

    monkeypatch.setattr(BaseDsrTask, "predict", predict)
    known = vqa.open_store(toy.store).records("open", "test")[0]
    header = ("video", "question", "answer", "evidence_start", "evidence_end")
    helpers.write_csv(Path("new.csv"), [header, (known.video, known.question, "red", 0.5, 1)])
    (result,) = vqa.predict(run, store=own_store, annotations=["test=new.csv"], out="new")
    (example,) = read_examples(EvaluationFolder("new"), "test")
    assert example["gold_evidence"] == [[0.5, 1]] and "start" not in example
    assert result["metrics"]["miop"] == 0.5
    assert result["controls"]["whole_video"]["miop"] == 0.5 / example["video_seconds"]
    assert "mIoP" in cli("report", "new").text


def test_a_merge_gains_gold_evidence_and_refuses_other_evidence(cli):
    sheet = helpers.write_csv(Path("val.csv"), QUESTIONS)
    vqa.extract_features(annotations=sheet, store="without", parser="none")
    write_json("gsub_val.json", GSUB)
    vqa.extract_features(annotations=sheet, store="with", parser="none")
    write_json("gsub_val.json", {"7": GSUB["7"]})
    vqa.extract_features(annotations=sheet, store="other", parser="none")

    cli("store", "merge", "without", "with", "--store", "merged")
    merged = Store("merged")
    (dataset,) = tables.datasets(merged)
    table = tables.read_table(merged, dataset, "val")
    assert table.gold_evidence(1).spans == ((5, 10),)
    assert parses.is_parsing_off(merged, dataset)
    assert "gold evidence" in cli("store", "merge", "other", "--store", "merged", code=1).text
