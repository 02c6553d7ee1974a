"""`vqa score` on replies in sentences, on options' numbers, and on several people's answers."""

import json
from pathlib import Path

import pytest

from tests.helpers import write_csv, write_json
from vqa.datasets.records import Question
from vqa.metrics.measurements import ScoringInput
from vqa.metrics.scoring import score_split
from vqa.stores.runs.examples import make_example


@pytest.fixture
def score(cli):
    def run(labels, replies, *flags, options=""):
        rows = [(number, "v", "What is it?", options, label) for number, label in enumerate(labels)]
        write_csv(Path("test.csv"), [("id", "video", "question", "options", "answer"), *rows])
        write_json(Path("p.json"), dict(enumerate(replies)))
        return cli("score", "p.json", "--references", "test.csv", *flags)

    return run


def metrics(said):
    return json.loads(said.out)["metrics"]


def test_sentences_are_read_and_those_without_an_answer_are_shown(cli, score):
    labels = ["cup", "dance", "2", "cat"]
    replies = ["CUP", "People are dancing.", "<think>One?</think>\nTwo.", "I cannot see a cat."]
    expected = {"accuracy": 0.75, "exact_accuracy": 0.25, "unparsed": 0.25}
    assert metrics(score(labels, replies, "--json", "--save", "run")) == expected
    assert metrics(score(labels, replies, "--json", "--match", "exact")) == {"accuracy": 0.25}
    for said in (score(labels, replies), cli("report", "run")):
        assert "I cannot see a cat." in said.out and "exact match" in said.text.lower()


def test_a_classifiers_score_does_not_move(score):
    said = score(["cook", "cooking", "two", "2"], ["cooking", "Cooking", "2", "2"], "--json")
    assert metrics(said) == {"accuracy": 0.5}


def test_a_sentence_is_right_however_other_labels_word_its_answer(score):
    replies = ["She is cooking.", "She is cooking.", "There are 2.", "There are 2."]
    assert metrics(score(["cook", "cooking", "two", "2"], replies, "--json"))["accuracy"] == 1


def test_a_line_break_parts_a_letter_from_its_reason(score):
    said = score(["book"], ["A\nCup holders do not read."], "--json", options="book|cup")
    assert metrics(said)["accuracy"] == 1


@pytest.mark.parametrize(
    ("labels", "replies", "expected"),
    [
        ([2, 1, 3], ["2", "1", "3"], {"accuracy": 1}),
        ("BAC", [1, 0, 2], {"accuracy": 1}),
        ("BAC", [1, 0, -1], {"accuracy": 2 / 3, "unparsed": 1 / 3}),
    ],
)
def test_options_numbers(score, labels, replies, expected):
    assert metrics(score(labels, replies, "--json", options="cup|ball|dog")) == expected


def test_several_peoples_answers_give_a_consensus():
    def figures(*cases):
        questions = [
            Question("", "v", "?", votes[0], other_answers=votes[1:]) for votes, _ in cases
        ]
        examples = [
            make_example(q, said, {}) for q, (_, said) in zip(questions, cases, strict=True)
        ]
        return score_split("questions", ScoringInput(lambda: examples))["metrics"]

    voted = figures((["yes"] * 9 + ["no"], "no"), (["cap"] * 8 + ["hat"] * 2, "hat"))
    assert voted == {"accuracy": 1, "consensus": pytest.approx(0.45)}
    assert figures((["cap", "hat"], "hat")) == {"accuracy": 1}
