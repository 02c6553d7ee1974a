"""The report's page, in Chromium."""

import json
import re
import shutil
from pathlib import Path

import pytest

from tests.helpers import ODD, write_csv, write_json
from vqa.report.page import MAX_CURVE_POINTS, thin_curve

pytestmark = pytest.mark.usefixtures("no_java")


@pytest.fixture(scope="module")
def browser():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium)


@pytest.fixture
def report(cli, browser):
    page, errors = browser.new_page(offline=True), []
    page.on("pageerror", errors.append)

    def opened(*runs):
        cli("report", *runs, "--html", "page.html")
        page.goto(Path("page.html").absolute().as_uri())
        return page

    yield opened
    page.close()
    assert not errors


@pytest.mark.slow
def test_where_two_runs_differ_is_found_even_in_a_rare_type(cli, report):
    rows = [
        (n, f"v{n // 10}", "Who?", "he|she", "he", "rare" if n < 8 else "usual")
        for n in range(6000)
    ]
    write_csv(Path("test.csv"), [("id", "video", "question", "options", "answer", "type"), *rows])
    for name, wrong in (("good", {100}), ("poor", {*range(7), 200, 300})):
        write_json(Path("p.json"), {n: "she" if n in wrong else "he" for n in range(6000)})
        cli("score", "p.json", "--references", "test.csv", "--save", f"runs/{name}")
    page = report()
    assert 'They differ most on "rare"' in page.inner_text(".lead")
    assert "+87.5%" in page.inner_text(".types") and "shown of 10." in page.inner_text("output")

    page.click(".types button:text('rare')")
    assert page.locator(".example").count() >= 5 and "shown of 7." in page.inner_text("output")
    assert "Options: he | she" in page.locator(".example").first.inner_text()
    page.click("text=Clear filters")
    assert page.inner_text("output").startswith("20 shown of 6,000.")
    page.go_back()
    assert "shown of 7." in page.inner_text("output")
    page.click("text=Clear filters")
    page.fill("[name=text]", "v30")
    assert all("video v30" in text for text in page.locator(".example").all_inner_texts())


@pytest.mark.slow
def test_a_run_against_its_blind_twin_on_a_phone_and_in_print(report, toy_runs):
    page = report(toy_runs / "dsr")
    assert str(toy_runs) not in page.content()
    page.click("text=Compare A with its blind run")
    shown = page.locator(".example").all_inner_texts()
    assert shown and all(re.search("A \u2713.*B \u2717", text, re.DOTALL) for text in shown)
    assert page.locator(".curves svg").first.locator("polyline").count() == 2
    for width, media in ((360, "screen"), (720, "print")):
        page.set_viewport_size({"width": width, "height": 700})
        page.emulate_media(media=media, color_scheme="dark")
        edges = "cells => Math.max(...cells.map(cell => cell.getBoundingClientRect().right))"
        assert page.locator("td, select, svg").evaluate_all(edges) <= width
        assert page.locator(".example").first.is_visible()


@pytest.mark.slow
def test_a_dialogue_shows_its_history_and_every_reference(cli, report):
    def dialogs(last):
        turns = [{"question": "hello", "answer": "hi"}, {"question": "who ?", "answer": last}]
        return {"dialogs": [{"image_id": "a", "dialog": turns}]}

    write_json(Path("test.json"), dialogs(["a man", "some person"]))
    cli(
        "score",
        write_json(Path("p.json"), dialogs("a dog")),
        "--references",
        "test.json",
        "--save",
        "run",
    )
    shown = report("run").inner_text(".example")
    assert all(
        part in shown for part in ("Q: hello\nA: hi", "Reference: a man", "Reference: some person")
    )


@pytest.mark.slow
def test_users_text_stays_text(report, odd_run):
    page = report(odd_run)
    assert not re.search(r"https?://|\x1b", Path("page.html").read_text())
    assert ODD in page.inner_text(".examples") and not page.locator("img").count()
    assert json.loads(page.text_content(".compare script"))["examples"]


def test_long_curves_keep_their_spikes_and_their_ends():
    points = [(step, 9.0 if step == 1234 else 1 / (step + 1)) for step in range(5000)]
    kept = thin_curve(points)
    assert len(kept) <= MAX_CURVE_POINTS + 2 and {points[0], points[1234], points[-1]} <= set(kept)
