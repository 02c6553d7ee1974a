import csv
import io
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import start, write_csv
from vqa.datasets.records import Question
from vqa.evaluate.metrics.accuracy import question_example, score_questions
from vqa.evaluate.metrics.resampling import interval, paired_test

ODD = "=1+1 [red]x[/red] <img src=x onerror=alert(1)> a_b|c%"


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


def test_help_and_report_never_import_torch(toy_runs):
    script = (
        "import sys, atexit, vqa.cli; atexit.register(lambda: print('torch' in "
        "sys.modules)); vqa.cli.main()"
    )
    for arguments in (["--help"], ["--version"], ["report", toy_runs]):
        assert subprocess.check_output(
            [sys.executable, "-c", script, *arguments], text=True
        ).endswith("False\n")


def test_binary_and_open_under_both_definitions():
    rows = [
        ("yes", "Yes ", "binary"),
        ("cup", "cup", "binary"),
        ("before", "no", "open"),
        ("door", None, "open"),
    ]
    records = [(Question("", "v", "?", a, tags={"ans_type": kind}), p) for a, p, kind in rows]
    groups = score_questions(question_example(*pair) for pair in records)["breakdown"]
    assert [groups["ans_type"][name]["accuracy"] for name in ("binary", "open")] == [1, 0]
    assert list(groups["answer_word"].values()) == [{"accuracy": 0.5, "examples": 2}] * 2


def test_intervals_widen_when_errors_cluster_by_video():
    together, apart = (
        interval(np.array([[right, size] for right in (0, size)] * (200 // size)))
        for size in (20, 1)
    )
    assert apart == pytest.approx([0.451, 0.549], abs=0.01)
    assert together[0] < 0.35 < 0.65 < together[1]


def test_paired_test_by_hand():
    # Five videos, each better in one run: 2 of the 32 ways to set the signs are as extreme.
    better, worse = ({str(i): [right, 4] for i in range(5)} for right in (3, 2))
    assert paired_test(better, worse) == {
        "difference": 0.25,
        "interval": [0.25, 0.25],
        "p": pytest.approx(2 / 32, abs=0.015),
    }
    assert paired_test(better, better)["p"] == 1


@pytest.fixture
def odd_run(cli, toy, tmp_path):
    rows = [
        (f"v{i}", "test" if i > 4 else "train", f"{ODD}\x1b[2J {i}", "red" if i < 7 else ODD, ODD)
        for i in range(8)
    ]
    cli(
        "extract",
        "--annotations",
        write_csv(tmp_path / "q.csv", [("video", "split", "question", "answer", "type"), *rows]),
        "--dataset",
        "agqa",
        "--parser",
        "none",
    )
    return toy.train("dsr", "=run", store="features.zarr", dataset="agqa", blind=True)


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


def test_the_page_filters_examples_in_a_browser(cli, odd_run, tmp_path):
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    cli("report", odd_run, "--html", "page.html")
    page = Path("page.html").read_text()
    assert not re.search(r"https?://|\x1b", page)
    choose = """<script>const menu = document.querySelector("select"); menu.value = "wrong";
        menu.dispatchEvent(new Event("change", {bubbles: true}))</script>"""
    Path("page.html").write_text(page.replace("</body>", choose))
    quiet = (
        "headless no-sandbox disable-gpu disable-quic no-first-run "
        "disable-background-networking disable-component-update disable-sync dump-dom"
    )
    command = [
        browser,
        *(f"--{flag}" for flag in quiet.split()),
        f"--user-data-dir={tmp_path}/profile",
        (tmp_path / "page.html").as_uri(),
    ]
    shown = subprocess.check_output(command, text=True, stderr=subprocess.DEVNULL, timeout=90)
    assert ">1 shown<" in shown and len(re.findall(r'class="example right[^>]*hidden', shown)) == 2
    assert "<img" not in shown and "&lt;img src=x" in shown
    assert "<polyline" in shown and "Commonest confusions" in shown


def test_the_page_is_written_even_if_nothing_reads_the_tables(toy_runs):
    job = start("report", toy_runs / "dsr", "--html", "page.html")
    job.stdout.close()
    job.wait(60)
    assert "Examples" in Path("page.html").read_text()


def test_no_runs_and_unfinished_runs_say_what_to_do(cli, toy_runs):
    assert "vqa train" in cli("report", code=1).text
    (shutil.copytree(toy_runs / "dsr", Path("runs/dsr")) / "results.json").unlink()
    assert "not finished" in cli("report", code=1).text
