"""Which results can be compared or averaged, and how they compare."""

import statistics
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import Any

from vqa.common.errors import VqaError, describe_differences, list_first_few
from vqa.metrics.resampling import paired_test
from vqa.report.result import Comparison, Result, SeedSummary
from vqa.stores.features.stamps import describe_feature_changes
from vqa.tasks.settings import flatten


def by_test_set(results: Iterable[Result]) -> list[list[Result]]:
    """Group the results that were scored on the same examples, keeping their order."""
    groups = defaultdict(list)
    for result in results:
        groups[result.test_set].append(result)
    return list(groups.values())


def ranked(results: Iterable[Result]) -> list[Result]:
    """Sort labelled results by their headline metric, best first."""
    return sorted(
        results, key=lambda result: result.headline.merit(result.headline_value), reverse=True
    )


def saw_same_videos(first: Result, second: Result) -> bool:
    """Return whether nothing shows that two results on one test set had different videos.

    Blind runs and outside predictions record no video files, so only their video count is checked.
    """
    pair = (first, second)
    # `source.videos` is a digest of the video files behind the features that a run read.
    file_digests = {result.scores.source.videos for result in pair} - {None}
    missing_counts = {
        result.missing_video_count for result in pair if result.training and not result.blind
    }
    same_video_count = len(first.by_video) == len(second.by_video)
    return len(file_digests) <= 1 and len(missing_counts) <= 1 and same_video_count


def are_seeds(first: Result, second: Result) -> bool:
    """Return whether two results on one test set differ in nothing but their seed."""
    return (
        first.family == second.family
        and first.scores.source.features == second.scores.source.features
        and saw_same_videos(first, second)
    )


def describe_input_change(result: Result, baseline: Result) -> str:
    """Say how the videos or features that `result` read differ from those of `baseline`."""
    fewer, more = sorted([result.missing_video_count, baseline.missing_video_count])
    if fewer != more:
        return f"{fewer:,} examples had no video in one run, and {more:,} in the other"
    try:
        # A stamp identifies the file and the precision behind one video's features.
        baseline_stamps = baseline.folder.read(baseline.folder.inputs_file)["stamps"]
        result_stamps = result.folder.read(result.folder.inputs_file)["stamps"]
    except VqaError:  # Outside predictions have no such file.
        return "the features differ"
    return (
        list_first_few(describe_feature_changes(baseline_stamps, result_stamps), 2)
        or "the features differ"
    )


def _training_setup(result: Result) -> dict[str, Any]:
    """Return all that decided how a run was trained, with settings under their dotted names."""
    return {
        "training records": result.protocol["training_records"],
        "init": result.protocol["parent"],
        **result.origin,  # training files, code and preset version
        **flatten(result.settings),
    }


def training_differences(first: Result, second: Result, ignored: Container[str] = ()) -> list[str]:
    """Describe each way in which two runs were trained differently, except the `ignored` settings.

    A setting that only one run has is left out, as the other was trained before it existed.
    """
    first_setup = _training_setup(first)
    second_setup = _training_setup(second)
    keys = [key for key in first_setup if key in second_setup and key not in ignored]
    return describe_differences(
        {key: first_setup[key] for key in keys}, {key: second_setup[key] for key in keys}
    )


def compare(result: Result, other: Result) -> Comparison:
    """Test `result` minus `other` on their headline metric, pairing their scores by video."""
    test = paired_test(result.by_video, other.by_video)
    return {"run": other.label, "metric": result.headline.key, **test}


def values_of(results: Sequence[Result], key: str) -> list[float] | None:
    """Return each result's value of a metric, or None if any result lacks that metric."""
    values = [result.metrics.get(key) for result in results]
    known_values = [value for value in values if value is not None]
    return known_values if len(known_values) == len(values) else None


def standard_deviation(values: Sequence[float]) -> float | None:
    """Return the sample standard deviation, or None for a single value."""
    return statistics.stdev(values) if len(values) > 1 else None


def summarize_seeds(seeds: Iterable[Result]) -> SeedSummary:
    """Return the mean and standard deviation of each metric that all of these runs have."""
    runs = list({result.seed: result for result in seeds}.values())  # A copied run counts once.
    summary = SeedSummary(runs=[run.label for run in runs], mean={}, sd={})
    for key in runs[0].metrics:
        if values := values_of(runs, key):
            summary["mean"][key] = statistics.fmean(values)
            summary["sd"][key] = standard_deviation(values)
    return summary
