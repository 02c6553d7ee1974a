import csv
import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers import ODD, start, write_json


def test_json_holds_scores_controls_seeds_and_paired_tests(cli, toy_runs):
    full, blind, _ = json.loads(cli("report", toy_runs, "--json").out)
    assert [full[key] for key in ("model", "dataset", "split", "examples")] == [
        "dsr",
        "open",
        "test",
        24,
    ]
    assert full["controls"]["blind"] == blind["metrics"]
    assert {"commonest_answer", "swapped_video", "shuffled_frames"} < set(full["controls"])
    assert len(full["seeds"]["runs"]) == 2
    assert full["against_blind"]["p"] < 0.05
    assert full["breakdown"]["type"]["first"]["examples"] == 12
    (alone,) = json.loads(cli("report", toy_runs / "dsr", "--json").out)
    assert alone["controls"] == full["controls"]


def test_it_fits_80_columns_with_no_figure_cut(cli, toy_runs):
    said = cli("report", toy_runs).out
    assert max(map(len, said.splitlines())) <= 80
    assert "…" not in said and "Paired tests" in said


@pytest.mark.slow
def test_help_and_report_never_import_torch(toy_runs):
    script = (
        "import sys, atexit, vqa.cli; atexit.register(lambda: print('torch' in "
        "sys.modules)); vqa.cli.main()"
    )
    for arguments in (["--help"], ["--version"], ["report", toy_runs]):
        assert subprocess.check_output(
            [sys.executable, "-c", script, *arguments], text=True
        ).endswith("False\n")


def test_users_text_stays_text_and_a_benchmarks_name_is_only_a_label(cli, odd_run, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    said = cli("report", odd_run).text
    assert ODD in said and "Published" not in said
    assert (
        r"\<img src=x onerror=alert(1)\> a\_b\|c%"
        in cli("report", odd_run, "--format", "markdown").out
    )
    assert r"a\_b\textbar{}c\%" in cli("report", odd_run, "--format", "latex").out
    (row,) = csv.DictReader(io.StringIO(cli("report", odd_run, "--format", "csv").out))
    assert (row["run"], float(row["accuracy"])) == ("'=run", pytest.approx(2 / 3))


@pytest.mark.slow
def test_the_page_is_written_even_if_nothing_reads_the_tables(toy_runs):
    job = start("report", toy_runs / "dsr", "--html", "page.html")
    job.stdout.close()
    job.wait(60)
    assert "Examples" in Path("page.html").read_text()


def test_rows_are_ranked_with_validation_scores_and_the_settings_that_differ(cli, toy, toy_runs):
    toy.train("dsr", "short", epochs=1)
    runs = "short", toy_runs / "dsr-blind", toy_runs / "dsr"
    short, _, best = json.loads(cli("report", *runs, "--json").out)
    assert best["validation"] == {"accuracy": 1} and "against_second" in best
    assert "against_second" not in short
    tables = cli("report", *runs, "--format", "markdown").out.split("### ")
    assert tables[1].splitlines()[4].startswith("| dsr |")
    (differing,) = (one for one in tables if one.startswith("Settings that differ"))
    assert "| run | features | epochs |" in differing


@pytest.mark.slow
def test_choosing_by_validation_hides_the_test_scores(cli, toy, toy_runs):
    ranked = json.loads(cli("report", toy_runs, "--validation", "--json").out)
    assert [one["blind"] for one in ranked] == [False, False, True]
    assert not {key for one in ranked for key in one} & {"metrics", "controls", "breakdown"}
    assert "swapped" not in cli("report", toy_runs, "--validation").text
    table = "ablate", *toy.command("dsr", "table")[1:], "--rows", "blind,full", "--seeds", 1
    done = cli(*table, "--validation", "--json")
    scores = [
        row["validation"]["accuracy"] for row in json.loads(done.out) if "accuracy" not in row
    ]
    assert len(scores) == 2 and scores == sorted(scores, reverse=True)
    assert "test (24)" not in done.text


def test_outside_predictions_stand_beside_ours(cli, toy, toy_runs):
    truth = {
        f"{v}-{n}": c[n] for v, (split, c) in toy.videos.items() for n in (0, 1) if split == "test"
    }
    said = {
        name: f"It was {colour}." if name.endswith("-0") else "Red or blue."
        for name, colour in truth.items()
    }
    write_json(Path("big.json"), said)
    write_json(Path("blind.json"), dict.fromkeys(truth, "I cannot see."))
    score = "score", "big.json", "--references", toy.folder / "files/open.csv", "--save", "runs/big"
    cli(*score, "--match", "relaxed", "--control", "blind=blind.json")
    ours, theirs = json.loads(cli("report", toy_runs / "dsr", "runs", "--json").out)
    assert (theirs["metrics"], theirs["controls"]) == (
        {"accuracy": 0.5, "exact_accuracy": 0, "unparsed": 0.5},
        {"blind": {"accuracy": 0}},
    )
    assert theirs["breakdown"]["type"]["first"]["accuracy"] == 1
    assert theirs["protocol"]["match"] == "relaxed, version 2"
    assert ours["against_second"]["run"] == "runs/big" and ours["against_second"]["p"] < 0.01
    assert "holds other work" in cli(*score, code=1).text
    assert "no weights" in cli("predict", "runs/big", code=1).text


@pytest.mark.slow
def test_dialogue_runs_share_a_table(cli, toy, no_java):
    run = toy.train("scga", "runs/scga")
    cli(
        "score",
        run / "predictions/test.json",
        "--references",
        toy.folder / "files/test.json",
        "--save",
        "runs/copy",
    )
    tables = cli("report", "--format", "markdown", "--html", "page.html").out.split("### ")
    assert "runs/copy" in tables[1] and "runs/scga" in tables[1]
    assert any(one.startswith("Paired tests") for one in tables)
    assert not any(one.startswith("Published") for one in tables)


def test_no_runs_and_unfinished_runs_say_what_to_do(cli, toy_runs):
    assert "vqa train" in cli("report", code=1).text
    (shutil.copytree(toy_runs / "dsr", Path("runs/dsr")) / "results.json").unlink()
    assert "not finished" in cli("report", code=1).text
