"""Panels, rows of frames and colours that both models' `--explain` pictures use."""

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Rectangle

from vqa.common.console import escape_control_characters, warn
from vqa.common.errors import VqaError
from vqa.common.files import atomic_write

if TYPE_CHECKING:
    from vqa.media.frames import Frames

TEXT_COLOUR = "#1f2933"
RED = "#ff3d2e"
BLUE = "#1f78d1"
YELLOW = "#ffd21f"
MAX_WORDS = 32  # that are drawn of one text
WIDTH_INCHES = 14
MAX_FRAME_HEIGHT_INCHES = 3
FRAME_TITLE_INCHES = 0.25
PANEL_TITLE_INCHES = 0.35


def _font_families() -> list[str]:
    """List the default font, and then any installed fonts that cover other scripts."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    fallbacks = [name for name in installed if re.match(r"Noto Sans|WenQuanYi|Arial Unicode", name)]
    return ["DejaVu Sans", *sorted(fallbacks)]


@contextmanager
def stacked_panels(
    path: Path, heights: list[float], width: float = WIDTH_INCHES
) -> Iterator[list[SubFigure]]:
    """Yield stacked panels of these heights in inches, and then save the picture to `path`."""
    file_format = path.suffix.lower().lstrip(".")
    if file_format not in ("png", "pdf", "svg", "jpg"):
        raise VqaError(f"{path} should end in .png (or .pdf, .svg or .jpg).")
    style = {
        "text.parse_math": False,  # Dollar signs in a question are not mathematics.
        "text.color": TEXT_COLOUR,
        "font.family": _font_families(),
        "svg.fonttype": "none",
    }
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:
        warnings.filterwarnings("always", "Glyph")
        figure = Figure((width, sum(heights)), dpi=100, layout="constrained")
        panels = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights)
        yield list(panels[:, 0])
        with atomic_write(path) as temporary_path:
            figure.savefig(temporary_path, format=file_format)
    if any("Glyph" in str(warning.message) for warning in caught):
        warn(
            f"Some characters are drawn as boxes in {path}, because no installed font has them. "
            "Install the Noto fonts, or write a .svg file and open it in a browser."
        )


def shorten(text: str, max_length: int) -> str:
    """Cut a long text off with an ellipsis, and escape its control characters."""
    if len(text) > max_length:
        text = text[: max_length - 3] + "..."
    return escape_control_characters(text)


def set_axes_title(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontweight="bold")


def set_panel_title(panel: SubFigure, title: str) -> None:
    panel.suptitle(title, x=0.004, ha="left", fontweight="bold")


def titled_axes(panel: SubFigure, title: str) -> Axes:
    """Fill the panel with titled axes that have no ticks or border, and return the axes."""
    axes = panel.subplots()
    set_axes_title(axes, title)
    axes.set_axis_off()
    return axes


def draw_frames(
    panel: SubFigure, frames: "Frames", indices: np.ndarray, columns: int, title: str
) -> list[Axes]:
    """Draw the frames at `indices` in a grid, each under its time, and return each one's axes.

    The coordinates of those axes run from (0, 0) at the top left to (1, 1) at the bottom right.
    """
    set_panel_title(panel, title)
    rows = math.ceil(len(indices) / columns)
    grid = list(panel.subplots(rows, columns, squeeze=False).flat)
    height, width = frames.pixels.shape[1:3]
    for axes in grid:
        axes.set_axis_off()
    for axes, index in zip(grid, indices, strict=False):
        axes.imshow(frames.pixels[index], extent=(0, 1, 1, 0), aspect=height / width)
        axes.set_title(f"{frames.seconds[index]:.1f} s", fontsize=9, pad=4)
        axes.set_autoscale_on(False)
    return grid[: len(indices)]


def mark_as_evidence(frame_axes: Axes) -> None:
    """Draw a red border around a frame that `draw_frames` drew."""
    frame_axes.add_patch(Rectangle((0, 0), 1, 1, fill=False, color=RED, lw=4, clip_on=False))


def whole_percentages(weights: np.ndarray) -> np.ndarray:
    """Round the weights' shares to whole percentages that add up to 100, by largest remainder."""
    exact = 100 * weights / weights.sum()
    rounded = np.floor(exact).astype(int)
    largest_remainders = np.argsort(rounded - exact, kind="stable")[: 100 - rounded.sum()]
    rounded[largest_remainders] += 1
    return rounded


def frames_panel_height(frames: "Frames", rows: int, columns: int) -> float:
    """Return the height in inches of a panel that holds this many rows and columns of frames."""
    height, width = frames.pixels.shape[1:3]
    frame_height = min(WIDTH_INCHES / columns * height / width, MAX_FRAME_HEIGHT_INCHES)
    return rows * float(frame_height + FRAME_TITLE_INCHES) + PANEL_TITLE_INCHES
