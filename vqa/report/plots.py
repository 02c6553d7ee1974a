"""`vqa report --plot`: a figure for each test set, as wide as a paper's column."""

import math
import textwrap
import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D

from vqa.common.console import warn, working
from vqa.common.errors import VqaError, list_first_few
from vqa.common.files import atomic_write
from vqa.report import plot_panels
from vqa.report.comparing import by_test_set
from vqa.report.experiments import experiment_names, ranked_experiments
from vqa.report.output_files import check_output_path
from vqa.report.plot_panels import Series
from vqa.report.result import Result
from vqa.report.sheet import one_line

_WIDTH_INCHES = 3.25
_CREATOR = "vqa report --plot"
# Without dates, the same runs give the same file.
_METADATA: dict[str, dict[str, Any]] = {
    ".pdf": {"Creator": _CREATOR, "CreationDate": None},
    ".svg": {"Creator": _CREATOR, "Date": None},
    ".png": {"Software": _CREATOR},
}
_SETTINGS: dict[Any, Any] = {
    "font.size": 8,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "lines.linewidth": 0.9,
    "lines.markersize": 3.5,
    "lines.markeredgewidth": 0.7,
    "text.parse_math": False,  # A dollar sign in a name is text.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "svg.hashsalt": _CREATOR,
    "savefig.dpi": 300,
}
# Okabe and Ito's colours suit colour-blind readers. Markers and dashes differ in grey too.
_STYLES = [
    {"color": colour, "marker": marker, "linestyle": dashes, "markerfacecolor": fill or colour}
    for colour, marker, dashes, fill in [
        ("#0072B2", "o", "-", None),
        ("#E69F00", "s", "--", "white"),
        ("#009E73", "^", ":", None),
        ("#D55E00", "D", "-.", "white"),
        ("#000000", "v", (0, (6, 2)), None),
        ("#CC79A7", "o", (0, (3, 1, 1, 1, 1, 1)), "white"),
    ]
]
_LEGEND_WIDTH = 40  # characters
_LEGEND_HANDLE_WIDTH = 7  # likewise


def check_plot_path(path: Path) -> None:
    check_output_path(
        path,
        flag="--plot",
        suffixes=tuple(_METADATA),
        is_ours=lambda file: _CREATOR.encode() in file.read_bytes(),
    )


def _choose_series(results: Sequence[Result]) -> list[Series]:
    """Give a style to each of the best experiments, and say which others are left out."""
    experiments = ranked_experiments(results)
    names = experiment_names(experiments)
    if left_out := names[len(_STYLES) :]:
        warn(
            f"The figure has the best {len(_STYLES)} experiments, and leaves out "
            f"{list_first_few(left_out)}. Name the runs that you want in it."
        )
    return list(map(Series, names, experiments, _STYLES))


def _legend_layout(series: Sequence[Series]) -> tuple[list[str], int]:
    """Return the legend's wrapped names, and how many columns of them fit."""
    names = [textwrap.fill(one_line(one.name), _LEGEND_WIDTH, max_lines=3) for one in series]
    column_count = _LEGEND_WIDTH // (max(map(len, names)) + _LEGEND_HANDLE_WIDTH)
    return names, max(1, column_count)


def _draw_legend(part: SubFigure, series: Sequence[Series]) -> None:
    names, column_count = _legend_layout(series)
    handles = [Line2D([], [], **one.style) for one in series]
    axes = part.subplots()
    axes.set_axis_off()
    legend = axes.legend(
        handles, names, loc="center", ncols=column_count, frameon=False, handlelength=3, fontsize=7
    )
    legend.set_in_layout(False)


def _draw(series: Sequence[Series], panels: Collection[str]) -> Figure:
    """Stack the legend and those of the panels for which the runs have data."""
    names, column_count = _legend_layout(series)
    legend_lines = math.ceil(sum(name.count("\n") + 1 for name in names) / column_count)
    heights = {"legend": 0.1 + 0.15 * legend_lines}  # in inches
    if "curves" in panels and plot_panels.has_curves(series):
        heights["curves"] = 1.7
    if "types" in panels:
        index = plot_panels.index_types(series)
        heights["types"] = 0.5 + len(index.rows_by_type) * max(0.28, 0.065 * (len(series) + 1))
    if "calibration" in panels and plot_panels.has_confidences(series):
        heights["calibration"] = 1.9
    if len(heights) == 1:
        raise VqaError("These runs have no data for that --panel. Try --panel types.")

    figure = Figure(figsize=(_WIDTH_INCHES, sum(heights.values())), layout="constrained")
    grid = figure.add_gridspec(len(heights), 1, height_ratios=list(heights.values()))
    parts = {name: figure.add_subfigure(grid[row]) for row, name in enumerate(heights)}
    _draw_legend(parts["legend"], series)
    if "curves" in parts:
        loss_axes, validation_axes = parts["curves"].subplots(1, 2)
        plot_panels.draw_curves(loss_axes, validation_axes, series)
    if "types" in parts:
        plot_panels.draw_types(parts["types"].subplots(), series, index)
    if "calibration" in parts:
        plot_panels.draw_calibration(parts["calibration"].subplots(), series)
    return figure


def _save(figure: Figure, path: Path) -> None:
    """Write a figure atomically, and say once if its font lacks some character."""
    suffix = path.suffix.lower()
    with atomic_write(path) as temporary_path, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure.savefig(temporary_path, format=suffix[1:], metadata=_METADATA[suffix])
    if any("missing from font" in str(warning.message) for warning in caught):
        warn(f"The font lacks some characters of the names in {path}, which show as boxes.")


def write_plots(path: Path, results: Sequence[Result], panels: Collection[str]) -> None:
    """Write a figure for each labelled test set: to the path, and then to NAME-2.pdf and so on."""
    test_sets = by_test_set(result for result in results if result.metrics)
    if not test_sets:
        raise VqaError("These runs have no labelled split to draw. Leave out --plot.")
    numbers = range(2, len(test_sets) + 1)
    files = [path, *(path.with_stem(f"{path.stem}-{number}") for number in numbers)]
    for file in files:
        check_plot_path(file)
    for file, group in zip(files, test_sets, strict=True):
        with working("Drawing the figure"), mpl.rc_context(_SETTINGS):
            _save(_draw(_choose_series(group), panels), file)
        warn(f"Wrote {file}, for {group[0].dataset_title}, {group[0].scores.split}.")
