"""What to choose a run by: its validation score, and the settings in which it differs."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from vqa.metrics.table import find_metric, validation_metric
from vqa.report.notes import add_shared_videos_column, notes_by_run
from vqa.report.result import Result
from vqa.report.sheet import Sheet
from vqa.tasks.settings import flatten

SETTINGS_PER_TABLE = 4
_LONG_SETTING_NAME = 20  # characters
SPLIT_SETTINGS = ("protocol", "fraction", "holdout", "split_seed")
_KEYS_WITHOUT_TEST_SCORES = (
    "run",
    "label",
    "dataset",
    "model",
    "blind",
    "notes",
    "seed",
    "validation",
    "protocol",
    "training",
    "family",
)


def _setup(result: Result) -> dict[str, Any]:
    """Return what a run was made from, and each of its settings by its dotted name."""
    protocol = result.protocol
    feature_sets = ",".join(name for name in protocol["recipes"] if name != "parses")
    return {
        "model": result.model,
        "preset": protocol["preset"],
        "preset version": protocol["preset_version"],
        "features": feature_sets or "none (blind)",
        "init": protocol["parent"] or "none",
        "code": result.origin["code"] or "built in",
        "pretrained files": protocol.get("pretrained") or protocol.get("vlm") or "not recorded",
        **flatten(result.settings),
    }


def _differing_values(results: Sequence[Result]) -> dict[str, list[str]]:
    """For each setting in which the runs differ, return its value in each run.

    Runs of different presets differ in many settings. Then only the presets are listed, with the
    settings that a user changed.
    """
    setups = [_setup(result) for result in results]
    keys = list(dict.fromkeys(key for setup in setups for key in setup))
    presets = {(setup["model"], setup["preset"], setup["preset version"]) for setup in setups}
    if len(presets) > 1:
        changed_by_user = {key for result in results for key in result.protocol["changed"]}
        # A setting has a dot in its name. Keys without one, such as "preset", always stay.
        keys = [key for key in keys if "." not in key or key in changed_by_user]
    values_by_key = {}
    for key in keys:
        distinct_values = {str(setup[key]) for setup in setups if key in setup}
        if len(distinct_values) > 1:
            values_by_key[key] = [str(setup.get(key, "")) for setup in setups]
    return values_by_key


def _setting_heading(key: str) -> str:
    """Drop the section from a setting's name, and break a long name after its first underscore."""
    name = key.rpartition(".")[2]
    return name.replace("_", "_\n", 1) if len(key) > _LONG_SETTING_NAME else name


def differing_settings(results: Sequence[Result]) -> Iterator[Sheet]:
    """Yield tables with a row for each trained run, and a column for each setting that differs."""
    trained = [result for result in results if result.training]
    values_by_key = _differing_values(trained)
    all_keys = list(values_by_key)
    for start in range(0, len(all_keys), SETTINGS_PER_TABLE):
        keys = all_keys[start : start + SETTINGS_PER_TABLE]
        header = ["run", *map(_setting_heading, keys)]
        rows = [
            [result.label, *(values_by_key[key][index] for key in keys)]
            for index, result in enumerate(trained)
        ]
        yield Sheet(title="Settings that differ", header=header, rows=rows, labels=len(header))


def validation_merit(validation: Mapping[str, float]) -> float:
    """Return the first validation score, negated if it is a loss, so that greater is better."""
    key, value = next(iter(validation.items()))
    return validation_metric(key).merit(value)


class _ValidationSet(NamedTuple):
    """What two runs must share for their validation scores to be comparable."""

    dataset: str
    metric_key: str
    vocabulary_digest: str  # empty unless the score is a loss, which depends on the tokens
    data_digest: str
    split_settings: tuple[str, ...]


def validation_set_of(result: Result) -> _ValidationSet:
    """Return what another run must share with this one for their validation scores to compare."""
    metric_key = next(iter(result.validation))
    is_loss = find_metric(metric_key) is None  # Any unlisted score is a loss, such as perplexity.
    return _ValidationSet(
        dataset=result.dataset,
        metric_key=metric_key,
        vocabulary_digest=result.vocabulary_digest if is_loss else "",
        data_digest=result.data_digest,
        split_settings=tuple(str(result.settings["data"][key]) for key in SPLIT_SETTINGS),
    )


def ranked_by_validation(results: Iterable[Result]) -> list[Result]:
    """Return each trained run once, grouped by validation set, and best first in each group."""
    # A run has a result for each split and each later evaluation, but one validation score.
    runs = {
        result.run: result for result in results if result.validation and result.evaluation is None
    }
    return sorted(
        runs.values(), key=lambda run: (validation_set_of(run), -validation_merit(run.validation))
    )


def json_without_test_scores(result: Result) -> dict[str, Any]:
    """Return the part of a result's JSON that says nothing about its test split."""
    complete = result.to_json()
    return {key: complete[key] for key in _KEYS_WITHOUT_TEST_SCORES if key in complete}


def _validation_sheet(runs: Sequence[Result], validation_set: _ValidationSet) -> Sheet:
    """Tabulate each run's validation score beside the mean over that run's seeds."""
    metric = validation_metric(validation_set.metric_key)
    rows = []
    for run in runs:
        # Runs of one family differ only in their seed.
        score_by_seed = {
            other.seed: other.validation[metric.key] for other in runs if other.family == run.family
        }
        score = metric.format.value(run.validation[metric.key])
        mean = metric.format.value(statistics.fmean(score_by_seed.values()))
        rows.append([run.label, score, str(len(score_by_seed)), mean])
    title = f"Runs on {validation_set.dataset} by validation {metric.heading} (test scores hidden)"
    header = ["run", f"validation\n{metric.heading}", "seeds", "mean over\nseeds"]
    sheet = Sheet(
        title=title,
        header=header,
        rows=rows,
        notes=notes_by_run({run.label: run.notes for run in runs}),
    )
    add_shared_videos_column(sheet, [run.shared_video_count for run in runs])
    return sheet


def validation_sheets(runs: Sequence[Result]) -> Iterator[Sheet]:
    """Yield the tables of `vqa report --validation`: scores and settings by validation set."""
    groups = defaultdict(list)
    for run in runs:
        groups[validation_set_of(run)].append(run)
    for validation_set, group in groups.items():
        yield _validation_sheet(group, validation_set)
        yield from differing_settings(group)
