"""The page's tables and its comparison of two runs, in Chromium."""

import json
import re
from pathlib import Path

import pytest

from tests.helpers import ODD, write_csv, write_json
from tests.report.saved_runs import save_run, write_questions, wrong_on
from vqa.report.page_curves import MAX_CURVE_POINTS, thin_curve

pytestmark = pytest.mark.usefixtures("no_java")


def rows_of(page, selector):
    rows = page.locator(f"{selector} tbody tr").all_inner_texts()
    return [row.strip().split("\t") for row in rows]


def assert_fits(page, width):
    page.set_viewport_size({"width": width, "height": 700})
    edges = "parts => Math.max(...parts.map(part => part.getBoundingClientRect().right))"
    assert page.locator("td, select, input, svg, figure").evaluate_all(edges) <= width
    assert page.evaluate("document.documentElement.scrollWidth") <= width


@pytest.mark.slow
def test_a_rare_type_has_its_examples_but_no_interval_or_headline(cli, report):
    def question_type(n):
        return "rare" if n < 8 else "hard" if n % 10 == 0 else "usual"

    rows = [(n, f"v{n // 10}", "Who?", "he|she", "he", question_type(n)) for n in range(6000)]
    write_csv(Path("test.csv"), [("id", "video", "question", "options", "answer", "type"), *rows])
    for name, wrong in (("good", {101}), ("poor", {*range(7), *range(200, 500, 10)})):
        save_run(cli, f"runs/{name}", {n: "she" if n in wrong else "he" for n in range(6000)})
    page = report(view="tab=compare")
    assert 'They differ most on "hard"' in page.inner_text(".conclusion")
    assert rows_of(page, ".types")[-1][4:] == ["+87.50%", "n/a", "n/a", "too few videos"]

    page.click(".types a:has-text('rare')")
    page.wait_for_selector(".example")
    assert page.locator(".example").count() >= 5 and "shown of 7." in page.inner_text("output")
    assert "Options: he | she" in page.locator(".example").first.inner_text()
    page.click("text=Clear filters")
    assert page.inner_text("output").startswith("20 shown of 6,000.")
    page.go_back()
    page.wait_for_selector("output:has-text('shown of 7.')")
    page.click("text=Clear filters")
    page.fill("[name=search]", "v2")
    found = page.locator(".example").all_inner_texts()
    assert found and all("video v2" in text for text in found)
    assert "The search covered only 3,000 of the 6,000 examples" in page.inner_text("output")


@pytest.mark.slow
def test_the_comparison_repeats_the_tables_own_test_in_either_order(cli, report):
    answers = write_questions()
    save_run(cli, "runs/a", wrong_on(answers, lambda n: n % 11 == 0), swapped_sound=answers)
    save_run(cli, "runs/b", wrong_on(answers, lambda n: n % 3 == 0))
    page = report()
    assert "The best is runs/a" in page.locator(".findings").first.inner_text()
    assert "swapped\nsound" in page.inner_text("section")
    (tested,) = rows_of(page, "h3:has-text('Paired tests') + div")

    page.click("text=Compare runs")
    page.wait_for_selector(".types td")
    assert rows_of(page, ".types")[0][4:] == tested[2:]
    assert page.inner_text(".conclusion").startswith("A runs/a is better than B runs/b")
    assert "Learning curves" not in page.inner_text("section")
    page.select_option("[name=a]", "runs/b")
    assert page.input_value("[name=b]") == "runs/a"
    low, high = tested[3].split(" to ")
    reversed_test = [tested[2].replace("+", "-"), f"-{high} to -{low}", tested[4], "worse"]
    assert rows_of(page, ".types")[0][4:] == reversed_test


@pytest.mark.slow
def test_many_runs_share_one_table_on_a_screen_and_fit_at_every_width(cli, report):
    answers = write_questions()
    for run in range(2, 10):
        save_run(cli, f"runs/a-long-name-{run}", wrong_on(answers, lambda n, run=run: n % run == 0))
    page = report()
    assert page.locator("h3:has-text('by group')").count() == 1
    assert page.locator(".screen-only th").count() == 3 + 8
    for tab in ("Scores", "Compare runs", "Examples"):
        page.click(f".tabs >> text={tab}")
        page.wait_for_selector(f".tabs [aria-current=true]:has-text('{tab}')")
        for width, media in ((360, "screen"), (740, "screen"), (768, "screen"), (700, "print")):
            page.emulate_media(media=media)
            assert_fits(page, width)
        page.emulate_media(media="screen")


@pytest.mark.slow
def test_a_run_against_its_blind_twin_on_a_phone_and_in_print(report, toy_runs):
    page = report(toy_runs / "dsr", view="tab=compare")
    assert str(toy_runs) not in page.content()
    page.click("text=Compare A with its blind run")
    assert page.locator(".curves svg").first.locator("polyline").count() == 2
    assert "A dsr \u00b7 B dsr-blind" in page.inner_text(".curves")
    page.click(".tabs >> text=Examples")
    page.wait_for_selector(".example")
    shown = page.locator(".example").all_inner_texts()
    assert all(re.search("A dsr: \u2713.*B dsr-blind: \u2717", text, re.DOTALL) for text in shown)
    for width, media in ((360, "screen"), (720, "print")):
        page.emulate_media(media=media, color_scheme="dark")
        assert_fits(page, width)
        assert page.locator(".example").first.is_visible()


@pytest.mark.slow
def test_a_free_form_reply_is_scored_and_not_marked(cli, report):
    def dialogs(last):
        turns = [{"question": "hello", "answer": "hi"}, {"question": "who ?", "answer": last}]
        return {"dialogs": [{"image_id": "a", "dialog": turns}]}

    write_json(Path("test.json"), dialogs(["a man", "some person"]))
    page = report(save_run(cli, "run", dialogs("a man"), "test.json"), view="tab=examples")
    shown = page.inner_text(".example")
    parts = (
        "Q: hello\nA: hi",
        "Reference: a man",
        "Reference: some person",
        "A run: a man",
        "CIDEr",
    )
    assert all(part in shown for part in parts)
    assert not re.search("\u2713|\u2717|right|wrong", shown + page.inner_text("[name=outcome]"))
    assert "Compare" not in page.inner_text("body")


@pytest.mark.slow
def test_users_text_stays_text(report, odd_run):
    page = report(odd_run, view="tab=examples")
    assert not re.search(r"https?://|\x1b|\\u001b", Path("page.html").read_text())
    assert ODD in page.inner_text(".examples") and not page.locator("img").count()
    assert json.loads(page.text_content("section script"))["examples"]


@pytest.mark.slow
def test_right_to_left_answers_keep_their_places(cli, report):
    right, wrong = "\u05db\u05df", "\u05dc\u05d0"
    header = ("id", "video", "question", "options", "answer", "type")
    write_csv(Path("test.csv"), [header, (1, "v", "Is it?", f"{right}|{wrong}", right, "a\x07b")])
    page = report(save_run(cli, "run", {1: wrong}), view="tab=examples")
    first, second = (
        part.bounding_box() for part in page.locator("p:has-text('Options') bdi").all()
    )
    assert first["x"] < second["x"]
    assert page.locator("[name=type] option").all_inner_texts() == ["All types", r"a\x07b"]
    page.click("text=By question type")
    page.wait_for_selector(".confusions td")
    assert rows_of(page, ".confusions") == [[right, wrong, "1"]]


def test_long_curves_keep_their_spikes_and_their_ends():
    points = [(step, 9.0 if step == 1234 else 1 / (step + 1)) for step in range(5000)]
    kept = thin_curve(points)
    assert len(kept) <= MAX_CURVE_POINTS + 2 and {points[0], points[1234], points[-1]} <= set(kept)
