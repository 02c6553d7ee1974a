"""The summary table, the figure and the table of examples."""

import csv
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import vqa
from tests import helpers, tiny_vlms
from tests.helpers import ODD, write_csv, write_json
from tests.report.saved_runs import reported, save_run, write_questions, wrong_on
from tests.report.test_passing_on import change_scores, copy_with
from vqa.report import collect, plots
from vqa.report.latex import escape
from vqa.stores.runs.folders import RunFolder

DAGGER = "\N{DAGGER}"


def read_csv(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def run_with_accuracy(source, target, *, seed, accuracy, code):
    """Copy a run as one seed of the experiment `code`, with this accuracy on each video."""
    settings = RunFolder(source).manifest().settings
    settings["train"]["seed"] = seed

    def set_accuracy(scores):
        scores.metrics["accuracy"] = accuracy
        scores.by_video = {video: [2 * accuracy, 2] for video in scores.by_video}

    change_scores(copy_with(source, target, settings=settings, code=code), set_accuracy)


def test_the_summary_has_a_column_for_each_test_set_and_marks_only_a_clear_best(cli):
    first = write_questions("first.csv")
    second = write_questions("second.csv", videos=20)
    save_run(cli, "runs/a1", first, "first.csv")
    save_run(cli, "runs/b1", wrong_on(first, lambda n: n % 2), "first.csv")
    save_run(cli, "runs/a2", wrong_on(second, lambda n: n < 2), "second.csv")
    save_run(cli, "runs/b2", wrong_on(second, lambda n: n == 9), "second.csv")
    labels = ["runs/a1=k=1 & co", "a2=k=1 & co", "runs/b1=B", "runs/b2/=B"]
    flags = ["--summary", *(f"--label={label}" for label in labels)]
    table = cli("report", *flags, "--format", "markdown").out
    assert rf"| k=1 \& co | 1 | **100.00{DAGGER}** | 97.50 |" in table
    assert "| B | 1 | 50.00 | **98.75** |" in table
    latex = cli("report", *flags, "--format", "latex").out
    assert latex.count(r"\begin{table}") == 1 and r"\label{tab:summary}" in latex
    assert r"k=1 \& co & 1 & \textbf{100.00$^\dagger$} & 97.50 \\" in latex


def test_a_lead_within_the_spread_of_seeds_is_not_marked(cli, toy_runs):
    for name, accuracies in {"wide": (0.9, 0.5), "low": (0.6, 0.62), "high": (0.9, 0.92)}.items():
        for seed, accuracy in enumerate(accuracies):
            target = f"{name}-seed{seed}"
            run_with_accuracy(toy_runs / "dsr", target, seed=seed, accuracy=accuracy, code=name)
    low = "low-seed0", "low-seed1"
    wide, _ = reported(cli, "wide-seed0", "wide-seed1", *low, "--summary")
    assert (wide["name"], wide["best"], wide["significant"]) == ("wide", True, False)
    assert (wide["mean"], wide["sd"]) == pytest.approx((0.7, 0.08**0.5))
    high, _ = reported(cli, "high-seed0", "high-seed1", *low, "--summary", "--label=high-seed1=H")
    assert (high["name"], high["seeds"], high["significant"]) == ("H", 2, True)


def test_a_label_is_in_every_output(cli, toy_runs):
    runs = toy_runs / "dsr", toy_runs / "dsr-seed1"
    labelled = ["report", *runs, *(f"--label={run}=Ours" for run in runs)]
    for flags in ([], ["--json"], ["--validation"], ["--format", "csv"], ["--format", "latex"]):
        assert "Ours" in cli(*labelled, *flags).out
    cli(*labelled, "--examples", "e.csv")
    assert {row["run"] for row in read_csv("e.csv")} == {"Ours (seed 0)", "Ours (seed 1)"}
    assert "RUN=NAME" in cli("report", *runs, "--label", "nowhere=X", code=1).text
    clash = "--label=dsr=X", "--label=dsr-blind=X"
    assert "not seeds" in cli("report", toy_runs, *clash, code=1).text


def test_latex_prints_any_name_as_text():
    assert escape(r"\input{a}--é") == r"\textbackslash{}input\{a\}-{}-é"
    assert escape("猫") == r"{\ifdefined\Umathchar 猫\else(U+732B)\fi}"


@pytest.mark.parametrize("name", ["e.csv", "e.parquet"])
def test_examples_have_a_row_for_each_run_and_question(cli, name):
    header = ("id", "video", "question", "options", "answer", "type")
    rows = [("a", "v", "=1+1", "he|she", "she", "Who"), ("b", "v", "Who?", "he|she", "he", "Who")]
    write_csv(Path("test.csv"), [header, *rows])
    save_run(cli, "runs/x", {"a": "she", "b": "she"}, swapped_video={"a": "he", "b": "he"})
    save_run(cli, "runs/y", {"a": "he", "b": "he"})
    for _ in range(2):
        cli("report", "--examples", name)
    is_csv = name.endswith(".csv")
    table = read_csv(name) if is_csv else pq.read_table(name).to_pylist()
    assert [(row["run"], row["id"], int(row["correct"])) for row in table] == [
        ("runs/x", "a", 1),
        ("runs/x", "b", 0),
        ("runs/y", "a", 0),
        ("runs/y", "b", 1),
    ]
    first = table[0]
    assert first["question"] == ("'=1+1" if is_csv else "=1+1")
    assert (first["options"], first["answer"], first["prediction"]) == ("he | she", "she", "she")
    assert (first["swapped_video_prediction"], int(first["swapped_video_correct"])) == ("he", 0)


def test_examples_agree_with_the_stored_scores_and_confidences(cli, toy_runs):
    (scores,) = reported(cli, toy_runs / "dsr", "--examples", "e.parquet")
    table = pq.read_table("e.parquet").to_pydict()
    for control in ("swapped_video", "commonest_answer"):
        assert sum(table[f"{control}_correct"]) / 24 == scores["controls"][control]["accuracy"]
    lines = (toy_runs / "dsr/examples/test.jsonl").read_text().splitlines()
    assert table["confidence"] == [json.loads(line).get("confidence") for line in lines]


def test_a_dialogue_has_a_score_and_is_not_called_right(cli, no_java):
    def dialogs(*answers):
        turns = ([{"question": "what ?", "answer": answer}] for answer in answers)
        return {"dialogs": [{"image_id": f"v{n}", "dialog": own} for n, own in enumerate(turns)]}

    write_json(Path("test.json"), dialogs("one red cup falls", "two blue boxes stay"))
    save_run(cli, "run", dialogs("one red cup falls", "nothing"), "test.json")
    cli("report", "run", "--examples", "e.csv")
    assert [(row["correct"], float(row["score"])) for row in read_csv("e.csv")] == [
        ("", 10),
        ("", 0),
    ]


@pytest.mark.parametrize(
    ("flag", "name"),
    [
        ("--plot", "a.pdf"),
        ("--plot", "a.txt"),
        ("--examples", "a.csv"),
        ("--examples", "a.parquet"),
    ],
)
def test_a_users_file_is_never_replaced(cli, flag, name):
    save_run(cli, "run", write_questions(videos=1))
    Path(name).write_text("mine")
    assert flag in cli("report", "run", flag, name, code=1).text
    assert Path(name).read_text() == "mine"


@pytest.mark.slow
def test_a_figure_is_written_in_each_format_and_for_each_test_set(cli):
    save_run(cli, "runs/a", write_questions(types=(ODD, r"$\bad$")))
    save_run(cli, "runs/b", write_questions(videos=2))
    for name, start in (("f.pdf", b"%PDF"), ("f.png", b"\x89PNG"), ("f.svg", b"<?xml")):
        cli("report", "runs/a", "--plot", name, "--label", r"runs/a=_$\bad$")
        assert Path(name).read_bytes().startswith(start)
        plots.check_plot_path(Path(name))
    assert b"/Type3" not in Path("f.pdf").read_bytes()
    cli("report", "--plot", "f.svg")
    assert Path("f-2.svg").exists()
    assert "no data" in cli("report", "--plot", "g.pdf", "--panel", "curves", code=1).text


@pytest.mark.slow
def test_a_figure_draws_the_runs_own_numbers(toy_runs, monkeypatch):
    run = shutil.copytree(toy_runs / "dsr-blind", Path("run"))
    bins = [{"low": 0.5, "high": 0.6, "examples": 24, "confidence": 0.55, "accuracy": 0.25}]
    change_scores(run, lambda scores: setattr(scores, "reliability", bins))
    figures = []
    monkeypatch.setattr(plots, "_save", lambda figure, _: figures.append(figure))
    (result,) = collect.collect(collect.finished_runs([run]))
    plots.write_plots(Path("f.pdf"), [result], ["curves", "types", "calibration"])
    _, _, validation, types, calibration = figures[0].axes
    assert max(validation.lines[0].get_ydata()) == pytest.approx(
        100 * result.validation["accuracy"]
    )
    interval, mean = (line.get_xdata() / 100 for line in types.lines[:2])
    assert interval == pytest.approx(result.scores.intervals["accuracy"])
    assert mean == pytest.approx([result.metrics["accuracy"]])
    assert calibration.lines[1].get_xydata()[0] == pytest.approx([55, 25])


@pytest.mark.slow
def test_dsr_stands_beside_a_zero_shot_and_a_tuned_vision_language_model(cli, toy):
    videos = helpers.toy_videos(train=12, test=4)
    files = helpers.write_toy_annotations(Path("files"), videos)
    for store, write in (("a", helpers.write_toy_features), ("b", tiny_vlms.write_toy_frames)):
        write(Path(store), videos)
        vqa.extract_features(
            annotations=files, store=store, parser="none" if store == "b" else None
        )
    toy.train("dsr", "runs/dsr", store="a", epochs=1)
    model = tiny_vlms.smolvlm(Path("smol").absolute())
    settings = {
        "precision": "fp32",
        "max_length": 2,
        "prompt": "A/B: {question}",
        "controls": False,
    }
    vqa.predict(vlm=model, store="b", dataset="open", out="runs/zero", settings=settings)
    settings |= {"name": str(model), "rank": 2, "max_steps": 1}
    vqa.train_model("vlm", "b", dataset="open", run="runs/tuned", settings=settings)

    report = cli("report", "--format", "markdown", "--plot", "f.svg", "--examples", "e.csv").out
    (paired,) = (table for table in report.split("### ") if table.startswith("Paired tests"))
    assert paired.count("\n| runs/") == 3
    assert 'prompt: "A/B: {question}"' in report and "not trained" in report
    assert str(Path.cwd()) not in report
    assert [row["seeds"] for row in reported(cli, "--summary")] == [1, 1, 1]
