"""The video's part of SCGA's picture: the frames with their graph, attention and evidence."""

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.patches import ConnectionPatch, Rectangle

from vqa.stores.features.store import Recipe
from vqa.tasks.base import Answer
from vqa.tasks.drawing import (
    BLUE,
    RED,
    WIDTH_INCHES,
    YELLOW,
    draw_frames,
    frames_panel_height,
    mark_as_evidence,
    set_axes_title,
    whole_percentages,
)
from vqa.tasks.scga.graphs import DrawnGraph
from vqa.tasks.scga.labels import label_name

if TYPE_CHECKING:
    from vqa.media.frames import Frames

MAX_FRAMES = 15
MIN_FRAME_HEIGHT_INCHES = 1.55
TIMELINE_INCHES = 2.0


def _rows_and_columns(frames: "Frames") -> tuple[int, int]:
    """Choose a grid that the drawn frames fill, so some are left out if they fill none."""
    height, width = frames.pixels.shape[1:3]
    most_columns = max(1, int(WIDTH_INCHES / (MIN_FRAME_HEIGHT_INCHES * width / height)))
    count = min(len(frames.seconds), MAX_FRAMES)
    rows = math.ceil(count / most_columns)
    return rows, count // rows


def panel_height(frames: "Frames | None") -> float:
    """Return the height in inches of the panel that `draw_graph` fills."""
    return frames_panel_height(frames, *_rows_and_columns(frames)) if frames else TIMELINE_INCHES


def _steps_in_evidence(answer: Answer) -> np.ndarray:
    """For each time step, whether it is part of the answer's evidence."""
    middles = answer.attention["step_spans"].mean(1).round(3)  # The evidence is rounded likewise.
    start, end = answer.evidence or (math.inf, math.inf)
    return (start <= middles) & (middles <= end)


def draw_graph(
    panel: SubFigure, answer: Answer, frames: "Frames | None", graph: DrawnGraph
) -> None:
    """Draw the frames with their graph, or a timeline if the run has no frames to show.

    If there are too many frames, each drawn one stands for a stretch of them. It is the stretch's
    most attended frame, preferring the evidence, and is labelled with the stretch's whole weight.
    """
    object_weights = answer.attention["object_weights"]
    step_weights = object_weights.sum(1)
    in_evidence = _steps_in_evidence(answer)
    if not frames:
        _draw_timeline(panel.subplots(), step_weights, answer.attention["step_spans"], in_evidence)
        return
    rows, columns = _rows_and_columns(frames)
    stretches = np.array_split(np.arange(len(step_weights)), rows * columns)
    priorities = in_evidence + step_weights
    shown_steps = np.array([steps[priorities[steps].argmax()] for steps in stretches])
    title = "Frames with their share of the attention, and the evidence in a red border"
    if graph.detector_recipe:
        title += ". Edges are spatial (white) or temporal (blue)"
    frame_axes = draw_frames(panel, frames, shown_steps, columns, title)
    if step_weights.any():
        shares = whole_percentages(np.array([step_weights[steps].sum() for steps in stretches]))
        for axes, share in zip(frame_axes, shares, strict=True):
            axes.set_title(f"{axes.get_title()}: {share}%", fontsize=9, pad=4)
    for axes, step in zip(frame_axes, shown_steps, strict=True):
        if in_evidence[step]:
            mark_as_evidence(axes)
        if graph.detector_recipe:
            _draw_boxes(axes, graph, step, object_weights, graph.detector_recipe)
    if graph.detector_recipe:
        _draw_edges(panel, dict(zip(shown_steps.tolist(), frame_axes, strict=True)), graph)


def _draw_timeline(
    axes: Axes, weights: np.ndarray, spans: np.ndarray, in_evidence: np.ndarray
) -> None:
    """Draw a bar for each time step's weight. Steps whose times are unknown are numbered."""
    has_times = not np.isnan(spans).any()
    starts, ends = spans.T if has_times else (np.arange(len(spans)), np.arange(len(spans)) + 1)
    colours = np.where(in_evidence, RED, BLUE)
    axes.bar(starts, weights, ends - starts, align="edge", color=colours, edgecolor="white")
    axes.set_xlabel("Seconds" if has_times else "Time step")
    axes.margins(x=0)
    set_axes_title(axes, "Share of the attention at each time, with the evidence in red")


def _draw_boxes(
    axes: Axes, graph: DrawnGraph, step: int, object_weights: np.ndarray, detector_recipe: Recipe
) -> None:
    """Draw a frame's boxes, thicker with more attention, and name the most attended object.

    The names of all objects would overprint one another.
    """
    labels, boxes, weights = graph.nodes.labels[step], graph.nodes.boxes[step], object_weights[step]
    slots = np.flatnonzero(labels >= 0)
    if not len(slots):
        return
    for slot in slots:
        left, top, width, height = boxes[slot]
        thickness = 0.5 + 2.5 * weights[slot] / object_weights.max()
        axes.add_patch(
            Rectangle((left, top), width, height, fill=False, color=YELLOW, lw=thickness)
        )
    heaviest = slots[weights[slots].argmax()]
    left, top, _, _ = boxes[heaviest]
    name = label_name(detector_recipe, int(labels[heaviest]))
    background = {"color": YELLOW, "pad": 0.6}
    axes.text(left, top, name, va="top", fontsize=8, clip_on=True, bbox=background, zorder=5)


def _draw_edges(panel: SubFigure, axes_by_step: dict[int, Axes], graph: DrawnGraph) -> None:
    """Join the centres of linked nodes: in white within a frame, and in blue between frames."""
    boxes = graph.nodes.boxes
    centres = (boxes[..., :2] + boxes[..., 2:] / 2).reshape(-1, 2)  # A box is x, y, width, height.
    nodes_per_frame = boxes.shape[1]
    for start, end in np.argwhere(np.triu(graph.edges, 1)):
        start_axes = axes_by_step.get(start // nodes_per_frame)
        end_axes = axes_by_step.get(end // nodes_per_frame)
        if start_axes is None or end_axes is None:
            continue
        if start_axes is end_axes:
            x, y = centres[[start, end]].T
            start_axes.plot(x, y, "o-", color="white", lw=0.9, ms=2.5)
        # A line to the next row would cross other frames.
        elif start_axes.get_position().y0 == end_axes.get_position().y0:
            line = ConnectionPatch(
                centres[start],
                centres[end],
                coordsA=start_axes.transData,
                coordsB=end_axes.transData,
                color=BLUE,
                lw=0.7,
                alpha=0.7,
            )
            line.set_in_layout(False)
            panel.add_artist(line)
