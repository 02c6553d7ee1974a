import json
import shutil
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from tests.helpers import write_csv, write_json
from vqa.datasets.records import Question
from vqa.evaluate import outside
from vqa.metrics import caption_text, java, relaxed

REFERENCES = {
    "A": ["no , he isn't holding a cup .", "he holds nothing"],
    "B": ["there is a dog in the room", "i see one dog ."],
    "C": ["yes she sits down", "she does , on the man's chair"],
}
SAID = {"A": "he isn't holding a cup", "B": "I see one dog", "C": "no , she stands"}


def dialogs(pairs):
    return {
        "dialogs": [{"image_id": v, "dialog": [{"question": "q", "answer": a}]} for v, a in pairs]
    }


@pytest.fixture
def score(cli, tmp_path):
    def run(pairs, edition="DSTC8", code=0):
        coco = {
            "images": [{"name": f"{video}_0", "id": video} for video in REFERENCES],
            "annotations": [
                {"image_id": v, "caption": text} for v in REFERENCES for text in REFERENCES[v]
            ],
        }
        references = write_json(tmp_path / f"test{edition}_multiref.json", coco)
        done = cli(
            "score",
            write_json(tmp_path / "out.json", dialogs(pairs)),
            "--references",
            references,
            "--json",
            code=code,
        )
        return done.text if code else json.loads(done.out)

    return run


@pytest.mark.slow
def test_scores_equal_pycocoevalcap_in_any_order_and_locale(score, monkeypatch):
    if not shutil.which("java"):
        pytest.skip("Java is not installed")
    from pycocoevalcap.meteor.meteor import Meteor

    truth = {
        "A": ["no he is n't holding a cup", "he holds nothing"],
        "B": ["there is a dog in the room", "i see one dog"],
        "C": ["yes she sits down", "she does on the man 's chair"],
    }
    said = {"A": ["he is n't holding a cup"], "B": ["i see one dog"], "C": ["no she stands"]}
    with monkeypatch.context() as patch:
        patch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
        metrics = score(reversed(SAID.items()))["metrics"]
    assert [metrics[f"bleu{n}"] for n in range(1, 5)] == pytest.approx(
        Bleu(4).compute_score(truth, said)[0]
    )
    assert metrics["cider"] == pytest.approx(Cider().compute_score(truth, said)[0])
    assert metrics["rouge_l"] == pytest.approx(Rouge().compute_score(truth, said)[0])
    assert metrics["meteor"] == pytest.approx(Meteor().compute_score(truth, said)[0])
    texts = [text for group in REFERENCES.values() for text in group]
    assert java.ptb_tokens(texts) == list(map(caption_text.builtin_tokens, texts))


def test_without_java_meteor_is_unavailable_and_editions_differ(score, no_java):
    eight, seven = score(SAID.items()), score(SAID.items(), "DSTC7")
    assert eight["metrics"]["meteor"] is None
    assert "METEOR is unavailable" in eight["scorer"]["notes"][0]
    assert (
        eight["metrics"]["exact_match"] == seven["metrics"]["exact_match"] == pytest.approx(1 / 3)
    )
    assert seven["metrics"]["cider"] < eight["metrics"]["cider"]
    assert caption_text.without_stop_words("i see a dog , yes .", [",", "."]) == "see dog yes"


def test_missing_extra_and_duplicate_predictions_are_refused(score):
    said = score([("A", "x"), ("A", "y"), ("Z", "z")], code=1)
    assert "2 missing (B_0, C_0), 1 extra (Z_0), 1 duplicate (A_0)" in said


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("p.json", '{"q1": 1, "q2": 1}'),
        ("p.json", '{"q1": {"prediction": 1, "answer": 0}, "q2": {"prediction": 1, "answer": 1}}'),
        (
            "p.json",
            '[{"question_id": "q2", "answer": "dog"}, {"question_id": "q1", "answer": "Dog"}]',
        ),
        ("p.csv", "ID;Prediction\r\nq1;dog\r\nq2;1\r\n"),
        ("p.jsonl", '{"qid": "q1", "pred": 1}\n{"qid": "q2", "pred": 1}\n'),
    ],
)
def test_question_predictions_in_common_layouts(cli, tmp_path, name, text):
    rows = [
        ("id", "video", "question", "options", "answer"),
        ("q1", "a", "Who?", "cat|dog", "dog"),
        ("q2", "b", "Who?", "cat|dog", "cat"),
    ]
    (tmp_path / name).write_text(text)
    found = json.loads(
        cli("score", name, "--references", write_csv(tmp_path / "q.csv", rows), "--json").out
    )
    assert (found["examples"], found["metrics"]) == (2, {"accuracy": 0.5})


def test_options_that_are_digits_are_read_one_way_or_refused(cli, tmp_path):
    rows = [
        (name, "v", "How many?", "1|2|3", letter) for name, letter in zip("xy", "AB", strict=True)
    ]
    write_csv(tmp_path / "q.csv", [("id", "video", "question", "options", "answer"), *rows])
    command = "score", "p.csv", "--references", "q.csv"
    write_csv(tmp_path / "p.csv", [("id", "prediction"), ("x", 0), ("y", 1)])
    assert "100.00%" in cli(*command).text
    write_csv(tmp_path / "p.csv", [("id", "prediction"), ("x", 1), ("y", 2)])
    assert "texts or their numbers" in cli(*command, code=1).text


@pytest.mark.slow
def test_a_runs_own_predictions_score_as_its_report(cli, toy, toy_runs):
    run = toy_runs / "dsr-blind"
    found = cli(
        "score",
        run / "predictions/test.json",
        "--references",
        toy.folder / "files/open.csv",
        "--json",
    )
    # The predictions file has no confidences, and so gives no calibration.
    reported = json.loads(cli("report", run, "--json").out)[0]["metrics"]
    assert json.loads(found.out)["metrics"] == {"accuracy": reported["accuracy"]}


@given(
    st.lists(
        st.tuples(*[st.sampled_from(["yes", "No", "2", "a cup"])] * 2), min_size=1, max_size=8
    ),
    st.randoms(),
)
def test_accuracy_is_the_share_of_right_answers_in_any_order(tmp_path_factory, pairs, chance):
    folder = tmp_path_factory.mktemp("score")
    rows = [(n, f"v{n % 3}", "What?", gold) for n, (gold, _) in enumerate(pairs)]
    said = [(n, f" {own.upper()} ", gold) for n, (gold, own) in enumerate(pairs)]
    request = outside.ScoringRequest(
        predictions=write_csv(
            folder / "p.csv", [("id", "prediction", "answer"), *chance.sample(said, len(said))]
        ),
        references=write_csv(folder / "q.csv", [("id", "video", "question", "answer"), *rows]),
    )
    expected = sum(gold == own for gold, own in pairs) / len(pairs)
    for match in ("exact", "relaxed"):
        assert outside.score(replace(request, match=match))["metrics"] == {"accuracy": expected}


@pytest.mark.parametrize(
    ("question", "gold", "said", "right"),
    [
        ("Who sings?", "man", "A man.", True),
        ("Who sings?", "man", "The person who sings is a man", True),
        ("Who sings?", "man", "A woman", False),
        ("Who sings?", "man", "A man or a woman.", False),
        ("Who sings?", "man", "A man and a woman", False),
        ("Who sings?", "man", "It is not a man.", False),
        ("Who sings to the woman?", "man", "A man sings to the woman.", True),
        ("How many?", "21", "There are twenty-one.", True),
        ("Is it red?", "no", "No, it is a cup.", True),
        ("Is it red?", "yes", "Yes and no.", False),
        ("Is it a cup or a man?", "cup", "Is it a cup or a man?", False),
    ],
)
def test_relaxed_open_answers(question, gold, said, right):
    asked = Question("", "", question, gold)
    candidates = relaxed.Candidates([gold, "woman", "man", "cup"])
    assert asked.accepts(relaxed.read_reply(said, question, candidates)) == right


@pytest.mark.parametrize(
    ("said", "option"),
    [
        ("(B) a cup", 1),
        ("B", 1),
        ("The answer is C.", 2),
        ("A red cup is on the table", 2),
        ("A book.", 0),
        ("(A) a cup", None),
        ("A or B", None),
        ("a book and a cup", None),
        ("Not a cup", None),
    ],
)
def test_relaxed_options(said, option):
    assert relaxed.find_option(said, ["a book", "a cup", "a red cup"]) == option
