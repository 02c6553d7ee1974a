"""What the scores on one test set show, in plain sentences."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum

from vqa.common.errors import list_first_few
from vqa.metrics.metric import Metric
from vqa.metrics.resampling import MIN_VIDEOS, PairedTest, is_significant
from vqa.metrics.table import validation_metric
from vqa.report.comparing import saw_same_videos
from vqa.report.controls import describe_control, swapped_set
from vqa.report.experiments import Experiment, Lead, lead_of_best, ranked_experiments
from vqa.report.result import Comparison, Result

_SMALLEST_P_SHOWN = 0.001
_MAX_ANSWER_CHARACTERS = 40
_MAX_COLLAPSED_RUNS_DESCRIBED = 3


class Verdict(Enum):
    """What a paired test says of a run, compared with another run or with a control."""

    BETTER = "better"
    WORSE = "worse"
    UNCLEAR = "within chance"
    UNTESTED = "too few videos"


def verdict_of(test: PairedTest, metric: Metric) -> Verdict:
    """Draw the conclusion of a paired test. Every table and sentence takes it from here."""
    if test["interval"] is None:
        return Verdict.UNTESTED
    if not is_significant(test):
        return Verdict.UNCLEAR
    return Verdict.BETTER if metric.merit(test["difference"]) > 0 else Verdict.WORSE


def format_p(p_value: float) -> str:
    return f"<{_SMALLEST_P_SHOWN}" if p_value < _SMALLEST_P_SHOWN else f"{p_value:.3f}"


def _verdict(test: Comparison) -> Verdict:
    return verdict_of(test, validation_metric(test["metric"]))


def _gap(difference: float, metric: Metric) -> str:
    """Write the size of a difference, as in "2.50 points" or "0.0312"."""
    return metric.format.value(abs(difference)).replace("%", " points")


def _name(experiment: Experiment) -> str:
    """Name an experiment by its run, or by all its seeds."""
    if experiment.given_name:
        return experiment.given_name
    first, *others = sorted(result.label for result in experiment.results)
    return f"{first} (with {list_first_few(others, 2)})" if others else first


def _lead_sentence(best: Experiment, lead: Lead) -> str:
    """Say whether the best experiment's lead is beyond chance."""
    subject = f"Its lead of {_gap(lead.difference, best.metric)} over {_name(lead.rival)}"
    if not saw_same_videos(best.results[0], lead.rival.results[0]):
        return f"{subject} cannot be tested, as they saw different videos."
    assert lead.p is not None
    p_value = f"p = {format_p(lead.p)}".replace("= <", "< ")
    conclusion = "is beyond chance" if lead.is_significant else "could be chance"
    return f"{subject} {conclusion} ({p_value})."


def _ranking_sentences(experiments: Sequence[Experiment]) -> Iterator[str]:
    """Say which experiment has the best score, and whether that is beyond chance."""
    best = experiments[0]
    score = f"{best.metric.heading} {best.metric.format.value(best.mean)}"
    if len(best.results) > 1:
        score += f" over {len(best.results)} seeds"
    lead = lead_of_best(experiments)
    if lead is None:
        yield f"{_name(best)} has {score}."
    elif not lead.difference:
        yield f"{_name(best)} and {_name(lead.rival)} tie for best, with {score}."
    else:
        has_seeds = any(len(experiment.results) > 1 for experiment in experiments)
        opening = "Averaged over seeds, the" if has_seeds else "The"
        yield f"{opening} best is {_name(best)}, with {score}."
        yield _lead_sentence(best, lead)


def _video_tests(result: Result) -> dict[str, Comparison]:
    """Return a run's tests against the controls that take the whole video away."""
    return {key: test for key, test in result.against_controls.items() if not swapped_set(key)}


def _answer(tests: Sequence[Comparison]) -> str:
    """Say in a few words whether an input mattered, given the tests that took it away."""
    verdicts = {_verdict(test) for test in tests}
    if Verdict.UNTESTED in verdicts:
        return "Too few videos to tell"
    if verdicts == {Verdict.BETTER}:
        return "Yes"
    return "Only by some of the controls" if Verdict.BETTER in verdicts else "No sign that it did"


def _against_control(key: str, test: Comparison) -> str:
    """Describe one test, as in "accuracy is 2.50 points better than with swapped video"."""
    metric = validation_metric(test["metric"])
    verdict = _verdict(test)
    control = "without video" if key == "blind" else f"with {describe_control(key).name}"
    if verdict is Verdict.UNCLEAR:
        return f"{metric.heading} is within chance of that {control}"
    gap = _gap(test["difference"], metric)
    return f"{metric.heading} is {gap} {verdict.value} than {control}"


def _video_sentences(result: Result) -> Iterator[str]:
    """Say whether the video mattered to a run, and whether each of its feature sets did."""
    tests = _video_tests(result)
    if result.blind:
        yield f"{result.label} is blind: it gets no video."
    elif tests:
        reasons = ", and ".join(_against_control(key, test) for key, test in tests.items())
        answer = _answer(list(tests.values()))
        yield f"Did the video matter to {result.label}? {answer}: {reasons}."
    else:
        yield f"Whether the video mattered to {result.label} is unknown, as no control tested it."
    for key, test in result.against_controls.items():
        if name := swapped_set(key):
            yield f"Did the set {name} matter? {_answer([test])}: {_against_control(key, test)}."


def _quote(answer: str) -> str:
    is_long = len(answer) > _MAX_ANSWER_CHARACTERS
    return f'"{answer[:_MAX_ANSWER_CHARACTERS]}..."' if is_long else f'"{answer}"'


def collapse_sentences(results: Sequence[Result]) -> Iterator[str]:
    """Name each run that gives the same few answers to most questions."""
    collapses = [(result, result.collapse) for result in results if result.collapse]
    for result, collapse in collapses[:_MAX_COLLAPSED_RUNS_DESCRIBED]:
        answers = " or ".join(map(_quote, collapse["answers"]))
        yield (
            f"{result.label} has collapsed: it answers {answers} to {collapse['given']:,} of "
            f"{collapse['total']:,} {result.records}, where {collapse['right']:,} call for that."
        )
    if others := [result.label for result, _ in collapses[_MAX_COLLAPSED_RUNS_DESCRIBED:]]:
        yield f"Also collapsed to a few answers: {', '.join(others)}."


def findings(results: Sequence[Result]) -> list[str]:
    """Return the sentences that open the report on one test set.

    They say which run is best, whether that is beyond chance, whether the video mattered to it,
    and which runs have collapsed to a few answers. They hold the runs' labels, which may be paths.
    """
    if not results[0].metrics:
        return []
    video_count = min(len(result.by_video) for result in results)
    if video_count < MIN_VIDEOS:
        sentences = [
            f"Intervals and conclusions need {MIN_VIDEOS} videos, and this test set has "
            f"{video_count}."
        ]
    else:
        experiments = ranked_experiments(results)
        sentences = [*_ranking_sentences(experiments), *_video_sentences(experiments[0].results[0])]
    return [*sentences, *collapse_sentences(results)]


def control_answers(results: Sequence[Result]) -> list[str]:
    """Answer "Did the video matter?" for every run that was tested, and likewise for each set."""
    labels: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        if tests := _video_tests(result):
            labels["the video"][_answer(list(tests.values()))].append(result.label)
        for key, test in result.against_controls.items():
            if name := swapped_set(key):
                labels[f"the set {name}"][_answer([test])].append(result.label)
    paragraphs = []
    for subject, labels_by_answer in labels.items():
        answers = [f"{answer}: {', '.join(runs)}." for answer, runs in labels_by_answer.items()]
        paragraphs.append(" ".join([f"Did {subject} matter?", *answers]))
    return paragraphs
