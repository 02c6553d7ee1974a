"""`vqa report --summary`: one table of experiments by test sets."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from vqa.common.errors import VqaError, list_first_few
from vqa.common.files import json_digest
from vqa.metrics.resampling import MIN_VIDEOS, SIGNIFICANCE_LEVEL
from vqa.report.comparing import by_test_set
from vqa.report.experiments import Experiment, experiment_names, lead_of_best, ranked_experiments
from vqa.report.local_paths import PathShortener
from vqa.report.notes import notes_by_run
from vqa.report.result import Result
from vqa.report.sheet import Sheet

_MARK = "\N{DAGGER}"
_NO_SCORE = "\N{EN DASH}"
_KEY = (
    f"Bold is the best in its column. {_MARK} marks a best that beats each other row with "
    f"p < {SIGNIFICANCE_LEVEL}, in a paired sign-flip test over videos and, where there are "
    "several seeds, in a t-test over seeds too."
)


@dataclass
class _Cell:
    """The score of one experiment on one test set."""

    name: str  # of its row
    column: int
    experiment: Experiment
    is_best: bool
    is_significant: bool

    @property
    def result(self) -> Result:
        return self.experiment.results[0]

    def text(self) -> str:
        """Write the mean, the deviation over seeds if there are several, and any mark."""
        experiment = self.experiment
        values = [value for value in (experiment.mean, experiment.deviation) if value is not None]
        numbers = (experiment.metric.format.value(value).removesuffix("%") for value in values)
        return " \N{PLUS-MINUS SIGN} ".join(numbers) + (_MARK if self.is_significant else "")


def _cells_of_column(column: int, results: Sequence[Result]) -> Iterator[_Cell]:
    """Yield a cell for each experiment on one test set, in the order that the runs were named."""
    experiments = ranked_experiments(results)
    best = experiments[0]
    lead = lead_of_best(experiments)
    named = zip(experiment_names(experiments), experiments, strict=True)
    for name, experiment in sorted(
        named, key=lambda pair: min(map(results.index, pair[1].results))
    ):
        yield _Cell(
            name=name,
            column=column,
            experiment=experiment,
            is_best=lead is not None and experiment.mean == best.mean,
            is_significant=experiment is best and lead is not None and lead.is_significant,
        )


def _describe_setup(result: Result) -> str:
    """Describe how a run was made, in words that do not depend on its data set."""
    protocol = result.protocol
    if "outside" in protocol:
        return result.model
    parts = [f"{result.model.upper()} {protocol['preset']}"]
    if result.blind:
        parts.append("blind")
    if protocol["parent"]:
        parts.append("tuned")
    if changed := protocol["changed"]:
        settings = [f"{key.partition('.')[2]}={value}" for key, value in changed.items()]
        parts.append(list_first_few(settings, 2))
    return ", ".join(parts)


def _join_rows_by_setup(cells: Sequence[_Cell], paths: PathShortener) -> None:
    """Put unlabelled experiments in one row if they are the same model on different test sets."""
    cells_by_setup = defaultdict(list)
    for cell in cells:
        if not cell.experiment.given_name:
            result = cell.result
            changed = result.protocol.get("changed")
            setup = json_digest([_describe_setup(result), changed, list(result.feature_kinds)])
            cells_by_setup[setup].append(cell)
    for alike in cells_by_setup.values():
        description = paths.shorten(_describe_setup(alike[0].result))
        has_one_in_each_column = len({cell.column for cell in alike}) == len(alike)
        have_several_names = len({cell.name for cell in alike}) > 1
        is_taken = any(cell.name == description for cell in cells)
        if has_one_in_each_column and have_several_names and not is_taken:
            for cell in alike:
                cell.name = description


def _column_headings(test_sets: Sequence[Sequence[Result]]) -> list[str]:
    """Name each test set and its metric. Test sets of one name are numbered."""
    counts: Counter[str] = Counter()
    headings = []
    for results in test_sets:
        # A trained run is preferred, as it has the data set's name that the user chose.
        result = next((result for result in results if result.training), results[0])
        name = result.dataset_title
        if result.scores.split != "test":
            name += f", {result.scores.split}"
        counts[name] += 1
        if counts[name] > 1:
            name += f" ({counts[name]})"
        unit = " (%)" if result.headline.format.percent else ""
        headings.append(f"{name}\n{result.headline.heading}{unit}")
    return headings


def _cautions(cell: _Cell) -> Iterator[str]:
    """Yield each fact that changes what a cell's score means."""
    result = cell.result
    if result.shared_video_count is not None:
        yield f"videos shared between splits, {result.shared_video_count:,} kept"
    if result.missing_video_count:
        yield f"{result.missing_video_count:,} examples without a video count as wrong"
    if result.read_speech:
        yield "read what is said in the videos"
    if any(seed.collapse for seed in cell.experiment.results):
        yield "collapsed to a few answers"
    if len(result.by_video) < MIN_VIDEOS:
        yield "too few videos for a test"


class Summary:
    """The headline score of every experiment on every labelled test set."""

    def __init__(self, results: Sequence[Result], paths: PathShortener) -> None:
        test_sets = by_test_set(result for result in results if result.metrics)
        if not test_sets:
            raise VqaError("These runs have no labelled split to summarise. Leave out --summary.")
        self._headings = _column_headings(test_sets)
        self._cells = [
            cell
            for column, group in enumerate(test_sets)
            for cell in _cells_of_column(column, group)
        ]
        _join_rows_by_setup(self._cells, paths)

    def to_json(self) -> list[dict[str, Any]]:
        """Return an object for each experiment and test set, with unrounded numbers."""
        return [
            {
                "name": cell.name,
                "dataset": cell.result.dataset,
                "split": cell.result.scores.split,
                "examples": cell.result.scores.examples,
                "metric": cell.experiment.metric.key,
                "mean": cell.experiment.mean,
                "sd": cell.experiment.deviation,
                "seeds": len(cell.experiment.results),
                "best": cell.is_best,
                "significant": cell.is_significant,
                "runs": sorted(result.run for result in cell.experiment.results),
                "notes": list(_cautions(cell)),
            }
            for cell in self._cells
        ]

    def _notes(self) -> list[str]:
        """Explain the bold and the mark, and give the cautions about single cells."""
        cautions = {}
        for cell in self._cells:
            test_set = self._headings[cell.column].partition("\n")[0]
            place = f"{cell.name} on {test_set}" if len(self._headings) > 1 else cell.name
            cautions[place] = list(_cautions(cell))
        key = [_KEY] if any(cell.is_best for cell in self._cells) else []
        return [*key, *notes_by_run(cautions)]

    def to_sheet(self) -> Sheet:
        """Return the table to print. If a row's numbers of seeds differ, each column's is given."""
        cells_by_name = defaultdict(list)
        for cell in self._cells:
            cells_by_name[cell.name].append(cell)
        has_seeds = any(cell.experiment.deviation is not None for cell in self._cells)
        header = ["model", "seeds", *self._headings]
        sheet = Sheet(
            title="Mean and standard deviation over seeds"
            if has_seeds
            else "Scores of single runs",
            header=header,
            rows=[],
            notes=self._notes(),
            labels=len(header),  # Left-aligned means line up, with or without a deviation.
            latex_label="tab:summary",
        )
        for row, (name, cells) in enumerate(cells_by_name.items()):
            counts = [str(len(cell.experiment.results)) for cell in cells]
            seeds = counts[0] if len(set(counts)) == 1 else ", ".join(counts)
            sheet.rows.append([name, seeds, *[_NO_SCORE] * len(self._headings)])
            for cell in cells:
                column = header.index(self._headings[cell.column])
                sheet.rows[row][column] = cell.text()
                if cell.is_best:
                    sheet.bold_cells.add((row, column))
        return sheet
