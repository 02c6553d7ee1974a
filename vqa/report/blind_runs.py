"""Finding the blind run that goes with a result, and adding it as a control."""

from collections.abc import Sequence
from pathlib import Path

from vqa.common.console import warn
from vqa.common.errors import VqaError
from vqa.metrics.metric import PairedFields
from vqa.metrics.resampling import paired_test
from vqa.metrics.table import metrics_for
from vqa.report.comparing import compare, saw_same_videos, training_differences
from vqa.report.reading import read_with_evaluations
from vqa.report.result import Result
from vqa.stores.runs.folders import Folder, RunFolder, folder_at


def _folder_of_runs(path: Path) -> Path:
    """Return the folder that holds this run, or that holds the run of RUN/evals/NAME."""
    run_path = path.parents[1] if path.parent.name == "evals" else path
    return run_path.parent


def _read_if_blind(path: Path) -> list[Result]:
    """Return the results of a finished run that was trained without video (a blind run).

    Any other folder, or a damaged one, gives none.
    """
    try:
        run = folder_at(path)
        if isinstance(run, RunFolder) and run.finished and run.manifest().blind:
            return read_with_evaluations(run)
    except VqaError as error:
        warn(f"A run was skipped in the search for blind runs: {error}")
    return []


def read_blind_neighbours(runs: Sequence[Folder]) -> list[Result]:
    """Read the other runs in these runs' parent folders that were trained without video."""
    named_paths = [run.path.resolve() for run in runs]
    results = []
    for parent in dict.fromkeys(map(_folder_of_runs, named_paths)):
        for manifest_file in sorted(parent.glob("*/run.json")):
            if manifest_file.parent not in named_paths:
                results += _read_if_blind(manifest_file.parent)
    return results


def _can_pair(first: Result, second: Result, fields: PairedFields) -> bool:
    """Return whether two results can be tested against each other on a metric like reply loss.

    They need the same tokenizer, and the same number of tokens in each video. `fields` names the
    attributes of their scores that hold the tokenizer's digest and the sums by video.
    """
    first_digest = getattr(first.scores, fields.digest)
    if not first_digest or first_digest != getattr(second.scores, fields.digest):
        return False
    first_counts = sorted(count for _, count in first.paired_sums(fields).values())
    second_counts = sorted(count for _, count in second.paired_sums(fields).values())
    return first_counts == second_counts


def _similarity(result: Result, blind: Result) -> list[bool]:
    """Return a sort key that is greater the more a blind run was trained like the result.

    A blind run is one without video. The key lists what the two have in common, with the most
    important first.
    """
    sections = ("data", "model", "train", "eval")
    paired_fields = [metric.paired for metric in metrics_for(result.records) if metric.paired]
    return [
        blind.protocol["preset"] == result.protocol["preset"],
        blind.origin == result.origin,  # training files, code and preset version
        blind.protocol["parent"] == result.protocol["parent"],  # the run it started from
        *(blind.settings[section] == result.settings[section] for section in sections),
        blind.seed == result.seed,
        *(_can_pair(result, blind, fields) for fields in paired_fields),
    ]


def find_blind_run(result: Result, candidates: Sequence[Result]) -> Result | None:
    """Return the best baseline for a result among the runs trained without video, or None.

    It has the same model and test set, and was trained most like the result.
    """
    if result.blind or not result.training:
        return None
    blind_runs = [
        candidate
        for candidate in candidates
        if candidate.blind
        and candidate.metrics
        and candidate.model == result.model
        and candidate.protocol.get("vlm") == result.protocol.get("vlm")
        and candidate.test_set == result.test_set
        and saw_same_videos(candidate, result)
    ]
    return max(blind_runs, key=lambda blind: _similarity(result, blind), default=None)


def add_blind_control(result: Result, blind: Result) -> None:
    """Add the scores of a run without video (`blind`) to a result, as one more baseline.

    The result also gets paired tests against that run, and a list of how their training differed.
    """
    result.blind_run = blind
    result.against_blind = compare(result, blind)
    result.against_controls["blind"] = result.against_blind.copy()
    result.against_blind["differences"] = training_differences(result, blind)
    blind_values = dict(blind.metrics)
    for metric in metrics_for(result.records):
        # Only some metrics, such as reply loss, keep a paired test against each control.
        if metric.paired is None:
            continue
        if _can_pair(result, blind, metric.paired):
            # `against` names the attribute of the scores that holds those tests.
            tests = getattr(result.scores, metric.paired.against)
            test = paired_test(result.paired_sums(metric.paired), blind.paired_sums(metric.paired))
            tests["blind"] = test
            # This metric shows smaller gains than the headline does.
            result.against_controls["blind"] = {"run": blind.label, "metric": metric.key, **test}
        else:
            # With another tokenizer, the blind run's value is not comparable.
            blind_values.pop(metric.key, None)
    result.scores.controls["blind"] = blind_values
