"""The report draws one conclusion from each comparison, and only where there is enough to go on."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from tests.helpers import write_csv, write_json
from tests.report.saved_runs import reported, save_run, write_questions, wrong_on
from tests.report.test_passing_on import change_scores, copy_with
from vqa.metrics.resampling import paired_test
from vqa.report import collect
from vqa.report.answer_checks import find_collapse
from vqa.report.experiments import p_value_over_seeds
from vqa.report.latex import to_latex
from vqa.report.outcomes import RARE_TYPES, ExampleIndex, judge_runs
from vqa.report.sheet import Sheet


def random_runs(generator, videos, gain):
    counts = generator.integers(1, 9, videos)
    return [
        {
            f"v{index}": [generator.binomial(count, rate), count]
            for index, count in enumerate(counts)
        }
        for rate in (0.5 + gain, 0.5)
    ]


def test_an_interval_excludes_zero_exactly_if_the_test_rejects():
    generator = np.random.default_rng(0)
    tests = [paired_test(*random_runs(generator, 10 + n % 20, 0.15)) for n in range(150)]
    assert 30 < sum(test["p"] < 0.05 for test in tests) < 120
    for test in tests:
        low, high = test["interval"]
        assert (test["p"] < 0.05) == (low > 0 or high < 0)
        assert -1 <= low <= test["difference"] <= high <= 1
    assert sum(test["interval"][0] <= 0.15 <= test["interval"][1] for test in tests) > 135


def test_the_t_test_over_seeds_gives_the_values_in_tables():
    assert p_value_over_seeds([1], [2]) is None
    # The standard error is sqrt(2/3), and 2.776 is the 97.5% point for four degrees of freedom.
    shift = 2.776 * (2 / 3) ** 0.5
    assert p_value_over_seeds([1, 2, 3], np.add([1, 2, 3], shift).tolist()) == pytest.approx(
        0.05, abs=0.001
    )


def test_the_report_opens_with_what_it_found(cli):
    answers = write_questions()
    half_wrong = wrong_on(answers, lambda n: n % 8 < 4)
    good = wrong_on(answers, lambda n: n < 4)
    save_run(cli, "runs/good", good, swapped_video=half_wrong, swapped_sound=good)
    save_run(cli, "runs/near", wrong_on(answers, lambda n: 4 <= n < 12))
    save_run(cli, "runs/stuck", dict.fromkeys(answers, "red"), swapped_video=half_wrong)
    said = cli("report").text
    opening = said[: said.index("95% interval")]
    assert "The best is runs/good, with accuracy 96.67%." in opening
    assert "lead of 3.33 points over runs/near could be chance" in opening
    assert "matter to runs/good? Yes: accuracy is 46.67 points better" in opening
    assert "Did the set sound matter? No sign that it did" in opening
    assert 'runs/stuck has collapsed: it answers "red" to 120 of 120 questions' in opening
    assert "Did the video matter? Yes: runs/good. No sign that it did: runs/stuck." in said
    assert "is beyond chance (p < 0.001)" in cli("report", "runs/good", "runs/stuck").text


def test_a_common_right_answer_is_no_collapse():
    assert not find_collapse(Counter(yes=65, no=35), Counter(yes=50, no=50))
    assert not find_collapse(Counter(no=95, yes=5), Counter(no=90, yes=10))
    varied = Counter({str(n): 1 for n in range(282)})
    assert (
        find_collapse(varied + Counter(man=408), varied + Counter(man=120, x=288))["given"] == 408
    )
    collapse = find_collapse(Counter(a=45, b=45, c=10), Counter(a=10, b=10, d=80))
    assert collapse["answers"] == ["a", "b"]


def test_two_videos_give_no_interval_and_no_headline(cli):
    answers = write_questions(videos=2)
    save_run(cli, "runs/a", answers)
    save_run(cli, "runs/b", wrong_on(answers, lambda n: n > 1))
    first, _ = reported(cli)
    assert first["intervals"]["accuracy"] is None and first["against_second"]["interval"] is None
    said = cli("report").text
    assert "too few videos" in said and "best is" not in said


def test_a_stored_interval_from_two_videos_is_dropped(cli, toy_runs):
    def keep_two_videos(scores):
        scores.by_video = dict(list(scores.by_video.items())[:2])

    change_scores(copy_with(toy_runs / "dsr-blind", "run"), keep_two_videos)
    assert reported(cli, "run")[0]["intervals"]["accuracy"] is None


def test_the_same_questions_in_another_order_are_one_test_set(cli):
    answers = write_questions()
    write_questions("other.csv", reverse=True)
    predictions = wrong_on(answers, lambda n: n % 7 == 0)
    save_run(cli, "runs/a", predictions)
    save_run(cli, "runs/b", predictions, "other.csv")
    assert reported(cli)[1]["against_first"]["difference"] == 0
    first, second = judge_runs(collect.collect(collect.finished_runs([]))).right
    assert (first == second).all()
    Path("other.csv").write_text(Path("other.csv").read_text().replace("Which 5?", "Why?"))
    save_run(cli, "runs/c", predictions, "other.csv")
    assert "against_first" not in reported(cli)[2]


def test_ids_that_only_number_the_rows_do_not_part_a_test_set(cli):
    rows = [(f"v{n // 2}", f"Which {n}?", f"word{n}") for n in range(6)]
    for name, ordered in (("a", rows), ("b", rows[::-1])):
        numbered = [(index, *row) for index, row in enumerate(ordered)]
        write_csv(Path(f"{name}.csv"), [("id", "video", "question", "answer"), *numbered])
        save_run(cli, f"runs/{name}", {row[0]: row[3] for row in numbered}, f"{name}.csv")
    assert "against_first" in reported(cli)[1]


def test_rare_types_are_pooled_and_the_others_keep_their_spelling(cli):
    types = ["and/or /usr/bin/ x", "OCR"] * 29 + ["hello", "bye"]
    save_run(cli, "run", wrong_on(write_questions(types=types), lambda n: n == 58))
    table = cli("report", "run", "--format", "markdown").out
    assert "| and/or /usr/bin/ x | 58 |" in table and "| OCR | 58 |" in table
    assert "| rare, pooled | 4 | 75.00% |" in table and "| hello" not in table
    (result,) = collect.collect(collect.finished_runs([Path("run")]))
    assert ExampleIndex.read(result).rows_by_type[RARE_TYPES].tolist() == [58, 59, 118, 119]


def test_the_terminal_breaks_no_name(cli):
    answers = write_questions()
    names = [f"runs/dsr-siglip-best-blind-seed{seed}" for seed in range(3)]
    for name in names:
        save_run(cli, name, answers, swapped_video=answers, swapped_sound=answers, blind=answers)
    said = cli("report").out
    assert max(map(len, said.splitlines())) <= 80
    assert {word.strip(".,?") for word in said.split() if "runs/" in word} == set(names)


def test_a_caption_ends_in_one_mark():
    assert r"\caption{Did it?}" in to_latex([Sheet("Did it?", ["a"], [["b"]])])


def test_dialogues_without_a_reply_loss_are_tested_by_cider(cli, no_java):
    def dialogs(answers):
        turns = ([{"question": "what ?", "answer": answer}] for answer in answers)
        return {"dialogs": [{"image_id": f"v{n}", "dialog": own} for n, own in enumerate(turns)]}

    gold = [f"thing{n} lies on table{n}" for n in range(12)]
    write_json(Path("test.json"), dialogs(gold))
    save_run(cli, "run", dialogs(gold), "test.json", swapped_video=dialogs(gold[::-1]))
    said = cli("report", "run").text
    assert "matter to run? Yes: CIDEr is" in said and "RUN on dialogues" in said


def test_the_protocol_names_speech_and_a_vision_language_model(cli, toy_runs):
    facts = {"vlm": "some/model@abc", "prompt": "Say yes/no or /a/b/c."}
    run = copy_with(toy_runs / "dsr", "a", facts=facts, features={"words": "speech"})
    change_scores(run, lambda scores: scores.coverage.update(videos_without_speech=3))
    other = copy_with(toy_runs / "dsr-seed1", "b", facts=facts | {"vlm": "other/model@abc"})
    said = cli("report", run, other, "--format", "markdown").text
    for phrase in (*facts.values(), "read what is said", "3 videos without speech", "Paired tests"):
        assert phrase in said
    assert reported(cli, run, other)[0]["seeds"]["runs"] == ["a"]
