"""A new metric needs one function and one row of the table, and then appears everywhere."""

import json
from pathlib import Path

import pytest

from tests import helpers
from vqa.metrics import table
from vqa.metrics.means import mean_over_examples
from vqa.metrics.metric import Metric


def score_length(split):
    return mean_over_examples(split, "answer_length", lambda _, answer: len(answer or ""))


ANSWER_LENGTH = Metric(
    key="answer_length",
    heading="answer length",
    records=("questions",),
    compute=f"{__name__}:score_length",
)


@pytest.fixture
def add_metric():
    """Call the result to add the row to the table, until the test ends."""
    original_rows = list(table.METRICS)
    yield lambda: table.METRICS.append(ANSWER_LENGTH)
    table.METRICS[:] = original_rows


def mean_length(answers):
    return sum(map(len, answers)) / len(answers)


def test_training_prints_it_and_stores_it_with_its_controls(cli, toy, add_metric):
    add_metric()
    assert "answer length" in cli(*toy.command("dsr", "run")).out
    (scores,) = json.loads(Path("run/results.json").read_text())["splits"]
    lines = Path("run/examples/test.jsonl").read_text().splitlines()
    examples = [json.loads(line) for line in lines]

    expected = mean_length([example["prediction"] for example in examples])
    assert scores["metrics"]["answer_length"] == pytest.approx(expected)
    low, high = scores["intervals"]["answer_length"]
    assert low <= expected <= high
    for control in ("commonest_answer", "swapped_video", "shuffled_frames"):
        expected = mean_length([example["controls"][control] for example in examples])
        assert scores["controls"][control]["answer_length"] == pytest.approx(expected)


def test_vqa_score_gives_it(cli, add_metric):
    add_metric()
    helpers.write_sheet("test.csv", "id,video,question,answer\n1,a,Who?,he\n2,b,Who?,she")
    helpers.write_json(Path("model.json"), {"1": "he", "2": "she"})
    helpers.write_json(Path("blind.json"), {"1": "they", "2": "they"})
    command = "score", "model.json", "--references", "test.csv", "--control", "blind=blind.json"
    result = json.loads(cli(*command, "--json").out)
    assert result["metrics"] == {"accuracy": 1, "answer_length": 2.5}
    assert result["controls"]["blind"] == {"accuracy": 0, "answer_length": 4}
    text = cli(*command).text
    assert all(part in text for part in ("Answer length under each control", "2.5000", "4.0000"))


@pytest.mark.slow
def test_the_report_shows_it_beside_an_old_run_that_lacks_it(cli, toy, add_metric):
    toy.train("dsr", "runs/old", seed=1)
    add_metric()
    toy.train("dsr", "runs/new")
    toy.train("dsr", "runs/new-blind", blind=True)

    new, blind, old = json.loads(cli("report", "--json").out)
    assert "answer_length" not in old["metrics"]
    assert new["controls"]["blind"]["answer_length"] == blind["metrics"]["answer_length"]
    assert "accuracy" in new["seeds"]["mean"] and set(new["seeds"]["mean"]) == set(old["metrics"])
    assert len(new["seeds"]["runs"]) == 2

    value = f"{new['metrics']['answer_length']:.4f}"
    text = cli("report", "--html", "page.html").text
    assert f"runs/new {value}" in text and "runs/old n/a" in text
    page = Path("page.html").read_text()
    assert "Answer length under each control" in page and value in page
    assert "answer_length_low" in cli("report", "--format", "csv").out


def test_an_ablation_averages_it(cli, toy, add_metric):
    add_metric()
    command = "ablate", *toy.command("dsr", "table", epochs=1)[1:], "--rows", "full", "--seeds", 1
    (row,) = json.loads(cli(*command, "--json").out)
    assert f"{row['answer_length']:.4f}" in cli(*command, "--dry-run").text
