"""The page's examples: their address, their order, their frames and their print."""

import re
from pathlib import Path

import pytest

from tests.helpers import clock_video, write_csv
from tests.report.saved_runs import save_run, write_questions, wrong_on
from tests.stores.timed_sets import write_timed_sets
from vqa.report.thumbnails import FRAMES_PER_STRIP, Thumbnails

pytestmark = pytest.mark.usefixtures("no_java")


def with_confidence(predictions):
    """Make each question surer than the one before it."""
    return [
        {"id": name, "prediction": answer, "confidence": position / len(predictions)}
        for position, (name, answer) in enumerate(predictions.items())
    ]


def shown_numbers(page):
    return [int(number) for number in re.findall(r"Which (\d+)\?", page.inner_text(".examples"))]


@pytest.mark.slow
def test_the_surest_errors_of_the_whole_test_set_come_first(cli, report):
    answers = write_questions(videos=1200)
    save_run(cli, "runs/a", with_confidence(wrong_on(answers, lambda n: n % 3 == 0)))
    page = report(view="tab=examples")
    errors = list(range(0, 4800, 3))[::-1]
    assert shown_numbers(page) == errors[:20]
    assert "confidence 99.9%" in page.locator(".example").first.inner_text()
    assert "The sample holds its 100 surest errors." in page.inner_text("output")
    page.click("text=Show more")
    assert shown_numbers(page)[:100] == errors[:100]
    page.select_option("[name=type]", "OCR")
    assert shown_numbers(page)[:10] == [number for number in errors if number % 2][:10]
    page.select_option("[name=sort]", "unsure")
    assert shown_numbers(page) == sorted(shown_numbers(page))


@pytest.mark.slow
def test_a_view_can_be_sent_and_prints_as_itself(cli, report, browser):
    answers = write_questions()
    for name, step in (("a", 7), ("b&c", 5), ("d", 3)):
        predictions = wrong_on(answers, lambda n, step=step: n % step == 0)
        save_run(cli, f"runs/{name}", with_confidence(predictions))
    save_run(cli, "runs/other", write_questions("few.csv", videos=2), "few.csv")
    page = report(view="tab=examples")
    assert "of 30 videos" in page.inner_text(".examples-note")
    page.select_option("[name=a]", "runs/d")
    page.select_option("[name=b]", "runs/b&c")
    page.select_option("[name=outcome]", "wrong")
    page.select_option("[name=sort]", "unsure")
    page.fill("[name=search]", "colour")
    page.click("text=Compare runs")
    page.click(".types a:has-text('Colour')")
    page.wait_for_selector(".example")
    assert shown_numbers(page) == list(range(0, 120, 6))

    sent = browser.new_page(offline=True)
    sent.goto(page.url)
    assert sent.inner_text("body") == page.inner_text("body")
    sent.emulate_media(media="print")
    printed = sent.inner_text("body")
    assert "A runs/d \u00b7 B runs/b&c" in printed and "20 shown of 20." in printed
    assert 'A wrong \u00b7 Colour \u00b7 Least sure first \u00b7 Search: "colour"' in printed
    assert not any(other in printed for other in ("8 questions", "interval", "Compare runs"))
    assert len(re.findall(rb"/Type /Page\b", sent.pdf())) <= 4
    assert shown_numbers(sent) == shown_numbers(page)
    sent.close()

    page.click(".test-sets >> text=8 questions")
    page.wait_for_selector("h2:has-text('8 questions')")
    page.goto(page.url + "&tab=examples&a=runs/gone")
    page.wait_for_selector(".notice:has-text('a=runs/gone')")
    assert "of 2 videos" in page.inner_text("section:visible .examples-note")


@pytest.mark.slow
def test_two_different_wrong_answers_disagree(cli, report):
    answers = write_questions(videos=1)
    save_run(cli, "runs/a", answers | {"q0": "green", "q1": "Blue"})
    save_run(cli, "runs/b", answers | {"q0": "white", "q1": "blue"})
    page = report(view="tab=examples&outcome=differ")
    assert shown_numbers(page) == [0] and page.inner_text("output") == "1 shown of 1."


@pytest.mark.slow
def test_evidence_is_drawn_on_the_frames_beside_the_raw_reply(cli, report):
    Path("videos").mkdir()
    clock_video(Path("videos/v.mp4"), count=40)  # four seconds
    header = ("id", "video", "question", "options", "answer", "evidence_start", "evidence_end")
    write_csv(Path("test.csv"), [header, (1, "v", "Which?", "red|blue", "red", 2, 4)])
    predictions = [{"id": 1, "prediction": "I think that it is blue.", "evidence": [1, 2]}]
    page = report(save_run(cli, "run", predictions), "--videos", "videos", view="tab=examples")
    shown = page.inner_text(".example")
    assert "\u2717 blue" in shown and "Reply: I think that it is blue." in shown
    assert "evidence 1.0 to 2.0 s" in shown and "gold evidence 2.0 to 4.0 s" in shown
    strip = page.locator(".strip img").bounding_box()
    for selector, start, length in ((".outline.a", 1 / 4, 1 / 4), (".outline.gold", 1 / 2, 1 / 2)):
        box = page.locator(selector).bounding_box()
        assert (box["x"] - strip["x"]) / strip["width"] == pytest.approx(start, abs=0.01)
        assert box["width"] / strip["width"] == pytest.approx(length, abs=0.01)


def test_stored_frames_stand_in_for_a_file_that_is_gone_unless_they_are_of_another_file():
    store = write_timed_sets()
    hashes = {"kitchen": ["kitchen"], "kitchen#t=1,2.5": [], "silent": ["another hash"]}
    strips, summary = Thumbnails(None).strips(str(store.path), hashes)
    assert set(strips) == {"kitchen", "kitchen#t=1,2.5"}
    assert strips["kitchen"].jpeg.startswith(b"\xff\xd8") and strips["kitchen"].interval == (0, 5)
    assert strips["kitchen"].seconds.tolist() == [1 / 3] * FRAMES_PER_STRIP
    assert "2 of 3 videos were found; 2 taken from the store's frames; 1 not found" in summary
