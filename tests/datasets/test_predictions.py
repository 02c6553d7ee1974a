"""Predictions in other people's layouts reach the questions that they answer."""

import json

import pytest

from tests.datasets.reading import printed_flags, write
from vqa import VqaError
from vqa.datasets.read_options import ReadOptions
from vqa.evaluate.prediction_ids import entries_by_id, values_of
from vqa.evaluate.predictions import read_predictions
from vqa.evaluate.references import read_references
from vqa.evaluate.scoring_request import ScoringRequest

NUMBERED_IN_VIDEOS = "video,qid,question,answer\n71,4,What?,cup\n71,0,Who?,he\n85,4,Where?,home"
WITHOUT_IDS = "video,question,answer\na,What?,cup\na,Who?,he\nb,Where?,home"
WITH_IDS = "id,video,question,answer\nq1,a,What?,cup\nq2,a,Who?,he\nq3,b,Where?,home"
ANSWERS = ["cup", "he", "home"]


def matched(references, name, predictions, columns=None, **options):
    """Return the predictions in the order of the references."""
    request = ScoringRequest(
        predictions=write(name, predictions),
        references=write("test.csv", references),
        reading=ReadOptions(**options),
    )
    found = read_references(request, {})
    file = read_predictions(request.predictions, None, columns)
    values = values_of(entries_by_id(file, found.records, found.hints))
    return [values[record.id] for record in found.records]


def rows(header, *cells):
    return [dict(zip(header.split(), row.split(), strict=True)) for row in cells]


@pytest.mark.parametrize(
    ("references", "name", "predictions"),
    [
        (NUMBERED_IN_VIDEOS, "p.json", {"85": {"4": "home"}, "71": {"0": "he", "4": "cup"}}),
        (NUMBERED_IN_VIDEOS, "p.json", {"71_4": "cup", "71_0": "he", "85_4": "home"}),
        (NUMBERED_IN_VIDEOS, "p.csv", "video,qid,pred\n85,4,home\n71,4,cup\n71,0,he"),
        (WITH_IDS, "p.json", {"model": "m", "results": {"q3": "home", "q1": "cup", "q2": "he"}}),
        (WITH_IDS, "p.json", [["id", "response"], ["q1", "cup"], ["q2", "he"], ["q3", "home"]]),
        (
            WITH_IDS,
            "p.jsonl",
            [
                {"doc": {"question_id": f"q{n}"}, "target": "x", "filtered_resps": answer}
                for n, answer in enumerate(ANSWERS, 1)
            ],
        ),
        (
            WITH_IDS,
            "p.json",
            {
                f"q{n}": {"output": answer, "confidence": 0.5, "evidence": [1, 2]}
                for n, answer in enumerate(ANSWERS, 1)
            },
        ),
        (
            WITHOUT_IDS,
            "p.csv",
            "index,video,question,pred\n0,a,Who?,he\n1,a,What?,cup\n2,b,Where?,home",
        ),
        (
            WITHOUT_IDS,
            "p.jsonl",
            rows("id question pred", "a-0 Who? he", "a-1 What? cup", "b-0 Where? home"),
        ),
        (
            WITH_IDS.replace("q2", "q1"),
            "p.jsonl",
            rows("id question pred", "q1 Who? he", "q1 What? cup", "q3 Where? home"),
        ),
    ],
)
def test_each_prediction_reaches_its_question(references, name, predictions):
    assert matched(references, name, predictions) == ANSWERS


def test_a_repeated_id_that_nothing_tells_apart_is_refused():
    with pytest.raises(VqaError, match="could answer q1, q1#2"):
        matched(WITH_IDS.replace("q2", "q1"), "p.csv", "id,pred\nq3,home\nq1,he\nq1,cup")


def test_a_column_of_ids_with_an_unknown_name_is_asked_for():
    predictions = "uuid,pred\nq1,cup\nq2,he\nq3,home"
    with pytest.raises(VqaError) as raised:
        matched(WITH_IDS, "p.csv", predictions)
    assert printed_flags(str(raised.value)) == [["--column", "prediction_id=uuid"]]
    assert matched(WITH_IDS, "p.csv", predictions, {"prediction_id": "uuid"}) == ANSWERS


def test_options_numbered_from_one():
    references = "id,video,question,options,answer\n1,a,Who?,x|y|z,3\n2,b,Who?,x|y|z,1"
    assert matched(references, "p.json", {1: 3, 2: 1}) == [2, 0]
    assert matched(references, "p.json", {1: 2, 2: 0}) == [2, 0]
    with pytest.raises(VqaError, match="prediction_from_1=prediction"):
        matched(references, "p.json", {1: 2, 2: 1})
    assert matched(references, "p.json", {1: 2, 2: 1}, {"prediction_from_1": "x"}) == [1, 0]


def test_predictions_for_rows_that_were_left_out_are_ignored():
    references = WITHOUT_IDS.replace("What?", "")
    predictions = {"a-0": "cup", "a-1": "he", "b-0": "home"}
    assert matched(references, "p.json", predictions, skip_bad_rows=True) == ["he", "home"]


def test_one_bad_reply_does_not_make_tvqa_dialogues_and_a_long_one_is_read(cli):
    options = {f"a{n}": f"thing {n}" for n in range(5)}
    shared = {"vid_name": "c", "q": "What?", **options}
    write("tvqa_val.jsonl", [{"qid": n, "answer_idx": n, **shared} for n in range(4)])
    write("c.srt", "1\n00:00:01,0 --> 00:00:02,0\nHello\n")
    write("p.json", {0: 0, 1: 1, 2: "Let me see. " * 2000 + "The answer is C.", 3: -1})
    scored = json.loads(cli("score", "p.json", "--references", "tvqa_val.jsonl", "--json").out)
    assert scored["metrics"]["accuracy"] == 0.75


def test_open_and_multiple_choice_questions_are_scored_together(cli):
    write("test.csv", "id,video,question,options,answer\n1,a,Who?,he|she,B\n2,a,Is it?,,yes")
    write("p.json", {1: "B. she", 2: "No."})
    scored = json.loads(cli("score", "p.json", "--references", "test.csv", "--json").out)
    assert scored["metrics"]["accuracy"] == 0.5
