"""Two checks of a run's answers: whether they depend on the video, and whether they collapsed."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pkgutil import resolve_name

import numpy as np

from vqa.datasets.records import canonical_answer
from vqa.metrics.accuracy import is_correct
from vqa.metrics.measurements import ScoringInput
from vqa.metrics.resampling import SumsByVideo, paired_test
from vqa.metrics.table import metrics_in
from vqa.report.controls import is_swap
from vqa.report.result import Collapse, Comparison, Result
from vqa.stores.runs.examples import Answer, Example, has_label, read_examples

_MIN_ANSWERS_FOR_COLLAPSE = 20
# The share of all its answers that a collapsed model gives to its top one, two or three.
_COLLAPSED_SHARES = (0.5, 0.8, 0.8)
# They must also be given far more often than they are right: by this factor in odds, and this gap.
_COLLAPSED_ODDS_RATIO = 3
_COLLAPSED_EXCESS_SHARE = 0.1


@dataclass
class _Tally:
    """What one pass over a run's examples counts."""

    given: Counter[Answer] = field(default_factory=Counter)
    right: Counter[Answer] = field(default_factory=Counter)
    # For each control that swaps something: how many more of each video's questions it got right.
    swap_gains: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))


def _labelled_examples(result: Result) -> Iterable[Example]:
    return filter(has_label, read_examples(result.folder, result.scores.split))


def _tally(result: Result, swaps: Sequence[str]) -> _Tally:
    """Count the answers given and the right ones, and how each swap changes a video's score."""
    tally = _Tally()
    for example in _labelled_examples(result):
        prediction = example["prediction"]
        if prediction is not None:
            tally.given[prediction] += 1
            tally.right[
                example["references"][0] if "references" in example else example["answer"]
            ] += 1
        for control in swaps:
            swapped = example["controls"][control]
            if swapped != prediction:
                gain = is_correct(example, swapped) - is_correct(example, prediction)
                tally.swap_gains[control][example["video"]] += gain
    return tally


def _by_name(counts: Counter[Answer]) -> Counter[str]:
    """Join the counts of answers that differ only in case or spacing, and name option numbers."""
    named: Counter[str] = Counter()
    for answer, count in counts.items():
        name = f"option {answer}" if isinstance(answer, int) else canonical_answer(answer or "")
        named[name] += count
    return named


def _is_given_far_too_often(given_share: float, right_share: float) -> bool:
    given_odds_factor = given_share * (1 - right_share)
    right_odds_factor = right_share * (1 - given_share)
    return (
        given_share - right_share >= _COLLAPSED_EXCESS_SHARE
        and given_odds_factor >= _COLLAPSED_ODDS_RATIO * right_odds_factor
    )


def find_collapse(given: Counter[str], right: Counter[str]) -> Collapse | None:
    """Return the few answers that a model gives to most questions, if they are seldom so right.

    `given` counts the model's answers, and `right` counts the right answers to the same questions.
    """
    total = given.total()
    if total < _MIN_ANSWERS_FOR_COLLAPSE:
        return None
    for answer_count, least_share in enumerate(_COLLAPSED_SHARES, start=1):
        answers = [answer for answer, _ in given.most_common(answer_count)]
        given_count = sum(given[answer] for answer in answers)
        right_count = sum(right[answer] for answer in answers)
        given_share = given_count / total
        if given_share >= least_share and _is_given_far_too_often(given_share, right_count / total):
            return Collapse(answers=answers, given=given_count, right=right_count, total=total)
    return None


def _comparison(control: str, metric: str, run: SumsByVideo, swapped: SumsByVideo) -> Comparison:
    return {"run": control, "metric": metric, **paired_test(run, swapped)}


def _question_tests(result: Result, swaps: Sequence[str], tally: _Tally) -> dict[str, Comparison]:
    """Test a run's accuracy against its accuracy under each swap."""
    tests = {}
    for control in swaps:
        gains = tally.swap_gains[control]
        swapped = {
            video: [right_count + gains[video], count]
            for video, (right_count, count) in result.by_video.items()
        }
        tests[control] = _comparison(control, result.headline.key, result.by_video, swapped)
    return tests


def _with_control_answers(examples: Iterable[Example], control: str) -> Iterable[Example]:
    return ({**example, "prediction": example["controls"][control]} for example in examples)


def score_replies(result: Result, controls: Sequence[str]) -> np.ndarray:
    """Score each labelled dialogue's reply. There is a row for the model, and each control."""
    examples = list(_labelled_examples(result))
    stop_words = (result.scores.scorer or {}).get("stop_words", ())
    runs = [ScoringInput(lambda: examples, stop_words)]
    for control in controls:
        runs.append(ScoringInput(partial(_with_control_answers, examples, control), stop_words))
    assert result.headline.headline is not None
    return resolve_name(result.headline.headline.judge)(runs).scores


def _sum_by_video(examples: Sequence[Example], scores: Iterable[float]) -> SumsByVideo:
    sums: SumsByVideo = defaultdict(lambda: [0, 0])
    for example, score in zip(examples, scores, strict=True):
        sums[example["video"]][0] += score
        sums[example["video"]][1] += 1
    return sums


def _dialogue_tests(result: Result, swaps: Sequence[str]) -> dict[str, Comparison]:
    """Test a run's replies against those under each swap: by reply loss, or else by CIDEr."""
    for metric in metrics_in(result.metrics):
        if metric.paired:
            stored_tests = getattr(result.scores, metric.paired.against)
            return {
                control: Comparison(run=control, metric=metric.key, **test)  # type: ignore[typeddict-item]
                for control, test in stored_tests.items()
                if control in swaps
            }
    examples = list(_labelled_examples(result))
    scores = score_replies(result, swaps).tolist()
    run, *swapped = (_sum_by_video(examples, row) for row in scores)
    return {
        control: _comparison(control, result.headline.key, run, sums)
        for control, sums in zip(swaps, swapped, strict=True)
    }


def check_answers(result: Result) -> None:
    """Fill in a labelled result's `collapse` and `against_controls`.

    Call this before a separate blind run is added to the controls, as that has its own test.
    """
    key = result.headline.key
    swaps = [
        name
        for name, values in result.scores.controls.items()
        if key in values and (is_swap(name) or name == "blind")
    ]
    if result.records == "questions":
        tally = _tally(result, swaps)
        result.against_controls = _question_tests(result, swaps, tally)
    else:
        tally = _tally(result, swaps=())
        result.against_controls = _dialogue_tests(result, swaps) if swaps else {}
    result.collapse = find_collapse(_by_name(tally.given), _by_name(tally.right))
