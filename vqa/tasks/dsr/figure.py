"""A picture of where DSR sampled a video, and of the question's parse."""

import math
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from vqa.model.dsr.sampling import Samples
from vqa.tasks.base import Answer
from vqa.tasks.drawing import (
    BLUE,
    MAX_WORDS,
    RED,
    TEXT_COLOUR,
    draw_frames,
    frames_panel_height,
    set_panel_title,
    shorten,
    stacked_panels,
    titled_axes,
)
from vqa.tasks.feature_view import evenly_spaced_rows

if TYPE_CHECKING:
    from vqa.media.frames import Frames

MAX_FRAMES = 8
MIN_COLUMNS = 4
MAX_ANSWERS = 3
DOTS_PER_SIDE = 30  # Sampled points are rounded to a grid of this size on each frame.
MAX_DOT_AREA = 400
MAX_TIME_LABELS = 4  # under each frame


@dataclass(frozen=True)
class SampledPoints:
    positions: np.ndarray  # (n, 3): time, row and column, each from 0 to 1
    weights: np.ndarray  # (n,)

    @classmethod
    def from_samples(cls, samples: Samples, row: int, grid_sides: tuple[int, ...]) -> Self:
        """Take one sequence's points, and convert them from cells to shares of the video."""
        cells = samples.points[row].cpu().numpy().reshape(-1, 3)
        return cls((cells + 0.5) / grid_sides, samples.weights[row].cpu().numpy().ravel())


def draw_dsr(
    path: Path,
    question: str,
    answer: Answer,
    parse: np.ndarray | None,
    frames: "Frames | None",
    points: SampledPoints | None,
) -> None:
    """Save a picture of the answer, with a panel for each of the other parts that is not None."""
    heights = {"answer": 0.8}  # in inches
    if frames:
        heights["frames"] = frames_panel_height(frames, 1, _column_count(frames))
    if points:
        heights["timeline"] = 1.2
    if parse is not None:
        heights["parse"] = 1.9
    with stacked_panels(path, list(heights.values())) as panel_list:
        panels = dict(zip(heights, panel_list, strict=True))
        _draw_answer(panels["answer"], question, answer)
        if parse is not None:
            _draw_parse(panels["parse"], question, parse)
        if frames and points:
            title = "Sampled points, each on the nearest frame. A larger dot has more weight."
            frame_axes = _draw_frame_row(panels["frames"], frames, title)
            _draw_points(frame_axes, points)
            _draw_timeline(panels["timeline"], frame_axes, frames.seconds, points)
        elif frames:
            _draw_frame_row(panels["frames"], frames, "This variant of DSR samples no points")


def _draw_answer(panel: SubFigure, question: str, answer: Answer) -> None:
    """Write the question, and under it the likeliest answers with their probabilities."""
    likeliest = islice(answer.probabilities.items(), MAX_ANSWERS)
    labels = [f"{shorten(text, 40)} ({probability:.0%})" for text, probability in likeliest]
    axes = titled_axes(panel, shorten(question, 130))
    axes.text(0, 0.4, "     ".join(labels), fontsize=12)


def _column_count(frames: "Frames") -> int:
    return min(max(len(frames.seconds), MIN_COLUMNS), MAX_FRAMES)


def _draw_frame_row(panel: SubFigure, frames: "Frames", title: str) -> list[Axes]:
    """Draw up to `MAX_FRAMES` evenly spaced frames in a row, and return their axes."""
    frame_count = len(frames.seconds)
    indices = evenly_spaced_rows(frame_count, min(MAX_FRAMES, frame_count))
    return draw_frames(panel, frames, indices, _column_count(frames), title)


def _draw_points(frame_axes: list[Axes], points: SampledPoints) -> None:
    """Draw the points as dots on their nearest frames. Points that overlap add up to one dot."""
    times, rows, columns = points.positions.T
    rounded = [  # each point's frame, and its row and column on a coarse grid
        np.floor(times * len(frame_axes)),
        (DOTS_PER_SIDE * rows).round(),
        (DOTS_PER_SIDE * columns).round(),
    ]
    dots, dot_of_point = np.unique(np.stack(rounded, 1), axis=0, return_inverse=True)
    dot_weights = np.bincount(dot_of_point.ravel(), points.weights)
    for frame, axes in enumerate(frame_axes):
        on_frame = dots[:, 0] == frame
        y, x = dots[on_frame, 1:].T / DOTS_PER_SIDE
        areas = MAX_DOT_AREA * dot_weights[on_frame] / dot_weights.max()
        axes.scatter(x, y, areas, "white", alpha=0.85, edgecolors=TEXT_COLOUR, linewidths=0.6)


def _draw_timeline(
    panel: SubFigure, frame_axes: list[Axes], seconds: np.ndarray, points: SampledPoints
) -> None:
    """Under each drawn frame, chart the sampling weight of the stored frames that are nearest."""
    times = points.positions[:, 0]
    frame_weights, _ = np.histogram(times, len(seconds), (0, 1), weights=points.weights)
    percentages = 100 * frame_weights / points.weights.sum()
    set_panel_title(panel, "Share of the sampling weight at each time")
    panel.get_figure(root=True).draw_without_rendering()  # This fixes the frames' positions.
    nearest_drawn_frame = evenly_spaced_rows(len(frame_axes), len(seconds))
    for index, axes_above in enumerate(frame_axes):
        box = axes_above.get_position()
        axes = panel.add_axes((box.x0, 0.2, box.width, 0.55))
        axes.set_in_layout(False)
        is_nearest = nearest_drawn_frame == index
        _draw_bars(axes, percentages[is_nearest], seconds[is_nearest])
        _set_percent_axis(axes, percentages.max(), labelled=index == 0)


def _draw_bars(axes: Axes, heights: np.ndarray, seconds: np.ndarray) -> None:
    """Draw a bar for each frame, and label a few of the bars with their times."""
    count = len(heights)
    axes.bar(np.arange(count), heights, 0.85, color=RED)
    ticks = np.arange(0, count, math.ceil(count / MAX_TIME_LABELS))
    axes.set_xticks(ticks, [f"{seconds[tick]:.1f} s" for tick in ticks], fontsize=8)
    axes.set_xlim(-0.5, count - 0.5)


def _set_percent_axis(axes: Axes, max_percentage: float, *, labelled: bool) -> None:
    """Scale a bar chart's vertical axis, with grid lines at 0 and near `max_percentage`."""
    axes.set_ylim(0, 1.25 * max(max_percentage, 1))
    top_tick = max(1, round(max_percentage))
    labels = ["0%", f"{top_tick}%"] if labelled else ["", ""]
    axes.set_yticks([0, top_tick], labels, fontsize=8)
    axes.tick_params("y", direction="in", pad=-22)
    axes.grid(axis="y", lw=0.4)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines["left"].set_visible(labelled)


def _draw_parse(panel: SubFigure, question: str, parse: np.ndarray) -> None:
    """Write the question's words in a line, with an arrow from each word to its governor.

    Each row of `parse` holds a word's start and end in characters, and its governor's index.
    """
    axes = titled_axes(panel, "Dependency parse, with an arrow from each word to its governor")
    words = [shorten(question[start:end], 16) for start, end, _ in parse[:MAX_WORDS]]
    governors = parse[:MAX_WORDS, 2]
    widths = np.array([len(word) + 2 for word in words])  # in characters, with a space each side
    centres = widths.cumsum() - widths / 2
    distances = np.abs(governors - np.arange(len(words)))
    arrow_heights = (distances / max(1, distances.max())) ** 0.7
    font_size = min(13, 1500 / widths.sum())
    for index, (word, governor) in enumerate(zip(words, governors, strict=True)):
        axes.text(centres[index], 0, word, ha="center", va="top", fontsize=font_size)
        if governor != index and governor < len(words):
            _draw_arrow(axes, centres[index], centres[governor], arrow_heights[index])
    axes.set(xlim=(0, max(widths.sum(), 60)), ylim=(-0.3, 1.1))


def _draw_arrow(axes: Axes, start_x: float, end_x: float, height: float) -> None:
    """Draw half an ellipse above the words, with an arrowhead at its end."""
    angles = np.linspace(0, np.pi, 40)
    x = start_x + (end_x - start_x) * (1 - np.cos(angles)) / 2
    axes.plot(x, 0.05 + height * np.sin(angles), color=BLUE, lw=1.2)
    axes.plot(end_x, 0.08, "v", color=BLUE)
