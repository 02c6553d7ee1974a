"""A picture of DSR's answer: its evidence, the points and lines that it read, and the parse."""

import textwrap
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.ticker import StrMethodFormatter

from vqa.tasks.base import Answer
from vqa.tasks.drawing import (
    BLUE,
    MAX_FRAME_HEIGHT_INCHES,
    MAX_WORDS,
    RED,
    TEXT_COLOUR,
    WIDTH_INCHES,
    draw_frames,
    frames_panel_height,
    mark_as_evidence,
    set_axes_title,
    shorten,
    stacked_panels,
    titled_axes,
    whole_percentages,
)
from vqa.tasks.dsr.evidence import Timeline

if TYPE_CHECKING:
    from vqa.media.frames import Frames

MAX_FRAMES = 8
MAX_LANDSCAPE_COLUMNS = 4
MIN_WIDTH_INCHES = 8
MAX_ANSWERS = 3
MAX_LINES = 6  # of speech
TEXT_LINE_INCHES = 0.24
CHARACTERS_PER_INCH = 8
DOTS_PER_SIDE = 30  # Sampled points are rounded to a grid of this size on each frame.
MAX_DOT_AREA = 400


def draw_dsr(
    path: Path,
    question: str,
    answer: Answer,
    parse: np.ndarray | None,
    frames: "Frames | None",
    timeline: Timeline,
) -> None:
    """Save a picture of the answer, with a panel for each part that the run and the video have."""
    width = _picture_width(frames)
    question_lines, answer_lines = _heading(question, answer, width)
    heights = {"answer": TEXT_LINE_INCHES * (len(question_lines) + len(answer_lines)) + 0.1}
    if frames:
        heights["frames"] = frames_panel_height(frames, *_rows_and_columns(frames))
    has_points = "weights" in answer.attention and bool(answer.attention["weights"].any())
    has_timed_points = has_points and not np.isnan(timeline.step_spans).any()
    if has_timed_points:
        heights["timeline"] = 1.4
    if timeline.line_texts:
        heights["speech"] = TEXT_LINE_INCHES * min(len(timeline.line_texts), MAX_LINES) + 0.35
    if parse is not None:
        heights["parse"] = 1.3
    with stacked_panels(path, list(heights.values()), width) as panel_list:
        panels = dict(zip(heights, panel_list, strict=True))
        axes = titled_axes(panels["answer"], "\n".join(question_lines))
        axes.text(0, 1, "\n".join(answer_lines), va="top", fontsize=12, in_layout=False)
        if frames:
            _draw_frames(panels["frames"], frames, answer, has_points=has_points)
        if has_timed_points:
            _draw_timeline(panels["timeline"], answer, timeline.step_spans)
        if timeline.line_texts:
            _draw_speech(panels["speech"], answer, timeline, width)
        if parse is not None:
            _draw_parse(panels["parse"], question, parse, width)


def _rows_and_columns(frames: "Frames") -> tuple[int, int]:
    """Arrange up to `MAX_FRAMES` frames with no empty place. Wide frames get two rows."""
    count = min(len(frames.seconds), MAX_FRAMES)
    height, width = frames.pixels.shape[1:3]
    if width > height and count > MAX_LANDSCAPE_COLUMNS and count % 2 == 0:
        return 2, count // 2
    return 1, count


def _picture_width(frames: "Frames | None") -> float:
    """Return the width in inches that the frames fill, if that leaves room for the titles."""
    if frames is None:
        return MIN_WIDTH_INCHES
    _, columns = _rows_and_columns(frames)
    height, width = frames.pixels.shape[1:3]
    filled_width = columns * MAX_FRAME_HEIGHT_INCHES * width / height
    return float(np.clip(filled_width, MIN_WIDTH_INCHES, WIDTH_INCHES))


def _heading(question: str, answer: Answer, width: float) -> tuple[list[str], list[str]]:
    """Return the lines of the question, and those of the likeliest answers and the evidence."""
    likeliest = islice(answer.probabilities.items(), MAX_ANSWERS)
    labels = [f"{shorten(text, 40)} ({probability:.0%})" for text, probability in likeliest]
    length = int(width * CHARACTERS_PER_INCH)
    one_line = "     ".join(labels)
    answer_lines = [one_line] if len(one_line) <= length else labels
    if answer.evidence:
        start, end = answer.evidence
        answer_lines.append(f"Evidence, in red: {start:.1f} to {end:.1f} s")
    return textwrap.wrap(shorten(question, 300), length), answer_lines


def _is_in_evidence(spans: np.ndarray, answer: Answer) -> np.ndarray:
    """For each of `spans` (n, 2), whether its middle lies in the answer's evidence."""
    if answer.evidence is None:
        return np.zeros(len(spans), bool)
    start, end = answer.evidence
    middles = spans.mean(1).round(3)  # The evidence is rounded likewise.
    return (start <= middles) & (middles <= end)


def _draw_frames(panel: SubFigure, frames: "Frames", answer: Answer, *, has_points: bool) -> None:
    """Cut the video into equal parts, and draw one frame of each with the points in that part.

    `frames` has a frame for each time step. A part shows its heaviest, preferring the evidence.
    """
    step_count = len(frames.seconds)
    rows, columns = _rows_and_columns(frames)
    part_of_step = np.arange(step_count) * (rows * columns) // step_count
    step_weights = answer.attention["step_weights"] if has_points else np.zeros(step_count)
    in_evidence = _is_in_evidence(frames.seconds[:, None].repeat(2, 1), answer)
    priorities = in_evidence + step_weights
    shown_steps = np.array(
        [np.where(part_of_step == part, priorities, -1).argmax() for part in range(rows * columns)]
    )
    title = "Frames. This run samples no points."
    if has_points:
        title = "Sampled points, and each part's share of their weight. Larger dots weigh more."
    frame_axes = draw_frames(panel, frames, shown_steps, columns, title)
    for axes, step in zip(frame_axes, shown_steps, strict=True):
        if in_evidence[step]:
            mark_as_evidence(axes)
    if has_points:
        percentages = whole_percentages(np.bincount(part_of_step, step_weights))
        for axes, percentage in zip(frame_axes, percentages, strict=True):
            axes.title.set_text(f"{axes.get_title()}: {percentage}%")
        _draw_points(frame_axes, answer, part_of_step)


def _draw_points(frame_axes: list[Axes], answer: Answer, part_of_step: np.ndarray) -> None:
    """Draw the points as dots on their parts' frames. Points that overlap add up to one dot."""
    times, rows, columns = answer.attention["points"].reshape(-1, 3).T
    rounded = [  # each point's frame, and its row and column on a coarse grid
        part_of_step[(times * len(part_of_step)).astype(int)],
        (DOTS_PER_SIDE * rows).round(),
        (DOTS_PER_SIDE * columns).round(),
    ]
    dots, dot_of_point = np.unique(np.stack(rounded, 1), axis=0, return_inverse=True)
    dot_weights = np.bincount(dot_of_point.ravel(), answer.attention["weights"].ravel())
    for frame, axes in enumerate(frame_axes):
        on_frame = dots[:, 0] == frame
        y, x = dots[on_frame, 1:].T / DOTS_PER_SIDE
        areas = MAX_DOT_AREA * dot_weights[on_frame] / dot_weights.max()
        axes.scatter(x, y, areas, "white", alpha=0.85, edgecolors=TEXT_COLOUR, linewidths=0.6)


def _draw_timeline(panel: SubFigure, answer: Answer, step_spans: np.ndarray) -> None:
    """Chart the sampling weight over time, with a bar as wide as each step."""
    # Steps that repeat one frame have one span, and share a bar.
    spans, span_of_step = np.unique(step_spans, axis=0, return_inverse=True)
    weights = np.bincount(span_of_step.ravel(), answer.attention["step_weights"])
    starts, ends = spans.T
    colours = np.where(_is_in_evidence(spans, answer), RED, BLUE)
    axes = panel.subplots()
    set_axes_title(axes, "Share of the sampling weight at each time")
    axes.bar(starts, 100 * weights, ends - starts, align="edge", color=colours, edgecolor="white")
    if answer.evidence:
        axes.axvspan(*answer.evidence, color=RED, alpha=0.12, lw=0, zorder=0)
    axes.margins(x=0)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g} s"))
    axes.yaxis.set_major_formatter(StrMethodFormatter("{x:g}%"))
    axes.tick_params(labelsize=9)
    axes.spines[["top", "right"]].set_visible(False)


def _draw_speech(panel: SubFigure, answer: Answer, timeline: Timeline, width: float) -> None:
    """List the lines that got the most attention, in the order in which they are said."""
    weights = answer.attention["line_weights"]
    shown = np.sort(np.argsort(-weights, kind="stable")[:MAX_LINES])
    percentages = whole_percentages(weights)
    title = "Speech, with each line's share of the attention"
    if len(shown) < len(weights):
        title += f" ({len(weights) - len(shown):,} other lines: {100 - percentages[shown].sum()}%)"
    axes = titled_axes(panel, title)
    in_evidence = _is_in_evidence(timeline.line_spans, answer)
    for row, line in enumerate(shown):
        start, end = timeline.line_spans[line]
        words = " ".join(timeline.line_texts[line].split())
        label = shorten(f"{start:.1f} to {end:.1f} s:  {words}", int(width * CHARACTERS_PER_INCH))
        colour = RED if in_evidence[line] else TEXT_COLOUR
        y = 1 - row / len(shown)
        axes.text(0.5 / width, y, f"{percentages[line]}%", ha="right", va="top", color=colour)
        axes.text(0.65 / width, y, label, va="top", color=colour, in_layout=False)


def _draw_parse(panel: SubFigure, question: str, parse: np.ndarray, width: float) -> None:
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
    font_size = min(13, 105 * width / widths.sum())
    for index, (word, governor) in enumerate(zip(words, governors, strict=True)):
        axes.text(centres[index], 0, word, ha="center", va="top", fontsize=font_size)
        if governor != index and governor < len(words):
            _draw_arrow(axes, centres[index], centres[governor], arrow_heights[index])
    axes.set(xlim=(0, widths.sum()), ylim=(-0.3, 1.1))


def _draw_arrow(axes: Axes, start_x: float, end_x: float, height: float) -> None:
    """Draw half an ellipse above the words, with an arrowhead at its end."""
    angles = np.linspace(0, np.pi, 40)
    x = start_x + (end_x - start_x) * (1 - np.cos(angles)) / 2
    axes.plot(x, 0.05 + height * np.sin(angles), color=BLUE, lw=1.2)
    axes.plot(end_x, 0.08, "v", color=BLUE)
