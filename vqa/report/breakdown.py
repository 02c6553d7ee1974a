"""The table of scores by group of questions, in which rare groups are pooled."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from vqa.common.errors import list_first_few
from vqa.metrics.metric import Metric
from vqa.metrics.resampling import MIN_VIDEOS
from vqa.report.sheet import Sheet

RUNS_PER_TABLE = 6  # as many columns of runs as fit on a page
RARE_GROUPS = "rare, pooled"
_GROUPING_NAMES = {
    "ans_type": "AGQA's ans_type",
    "answer_word": "kind of answer",
    "type": "question type",
    "steps": "reasoning steps",
    "structural": "structure",
    "semantic": "semantics",
}
_GROUPINGS_SHOWN_WITH_ONE_GROUP = ("type", "steps")

Groups = Mapping[str, Mapping[str, Any]]  # a group's name -> its score and its size
Breakdown = Mapping[str, Groups]  # by grouping, such as "type"


def _by_folded_name(groups: Groups) -> dict[str, list[str]]:
    """Gather the names of groups that differ only in letter case, as they count as one group."""
    names = defaultdict(list)
    for name in groups:
        names[name.casefold()].append(name)
    return names


def _size(groups: Groups, names: Sequence[str]) -> int:
    return sum(groups[name]["examples"] for name in names)


def _rows_of_grouping(groups: Groups, *, pool_rare: bool) -> dict[str, list[str]]:
    """Return the names of the groups that each row of the table covers, by the row's heading."""
    rows = {names[0]: names for names in _by_folded_name(groups).values()}
    rare = [heading for heading, names in rows.items() if _size(groups, names) < MIN_VIDEOS]
    if pool_rare and len(rare) > 1:
        rows[RARE_GROUPS] = [name for heading in rare for name in rows.pop(heading)]
    return rows


def _row_scores(groups: Groups, rows: Mapping[str, list[str]], metric: Metric) -> Iterator[str]:
    """Yield a run's score for each row. Its groups may be spelled in another letter case."""
    own_names = _by_folded_name(groups)
    for names in rows.values():
        folded_names = dict.fromkeys(name.casefold() for name in names)
        members = [groups[name] for folded in folded_names for name in own_names.get(folded, ())]
        scores = [group[metric.key] for group in members]
        sizes = [group["examples"] for group in members]
        yield metric.format.value(float(np.average(scores, weights=sizes)) if members else None)


def _breakdown_sheet(
    runs: Sequence[tuple[str, Breakdown]], metric: Metric, groupings: Breakdown
) -> Sheet:
    """Tabulate a metric with a row for each group of `groupings`, and a column for each run."""
    header = ["grouped by", "group", "questions", *(label for label, _ in runs)]
    sheet = Sheet(title=f"{metric.title} by group", header=header, rows=[], labels=2)
    for grouping, groups in groupings.items():
        rows = _rows_of_grouping(groups, pool_rare=grouping == "type")
        columns = [_row_scores(breakdown.get(grouping, {}), rows, metric) for _, breakdown in runs]
        first_cell = _GROUPING_NAMES[grouping]
        for (heading, names), *cells in zip(rows.items(), *columns, strict=True):
            sheet.rows.append([first_cell, heading, f"{_size(groups, names):,}", *cells])
            first_cell = ""  # A grouping is named only in its first row.
        if rare_names := rows.get(RARE_GROUPS):
            sheet.notes.append(
                f"Types with fewer than {MIN_VIDEOS} questions are pooled: "
                f"{list_first_few(rare_names, 10)}."
            )
    if "answer_word" in groupings:
        sheet.notes.append("Kind of answer: binary means yes, no, before or after.")
    return sheet


def breakdown_sheets(runs: Sequence[tuple[str, Breakdown]], metric: Metric) -> Iterator[Sheet]:
    """Yield the scores by group, a few runs to a table. `runs` has their labels and breakdowns."""
    _, breakdown = runs[0]
    groupings = {
        grouping: breakdown[grouping]
        for grouping in _GROUPING_NAMES
        if grouping in breakdown
        and (len(breakdown[grouping]) > 1 or grouping in _GROUPINGS_SHOWN_WITH_ONE_GROUP)
    }
    if groupings:
        for start in range(0, len(runs), RUNS_PER_TABLE):
            yield _breakdown_sheet(runs[start : start + RUNS_PER_TABLE], metric, groupings)
