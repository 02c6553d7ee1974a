"""A picture of SCGA's chosen turn, its attention, its video graph and the words it copied."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure
from matplotlib.patches import ConnectionPatch, Rectangle

from vqa.stores.features.kinds import Objects
from vqa.stores.features.store import Recipe
from vqa.tasks.drawing import (
    BLUE,
    MAX_WORDS,
    RED,
    YELLOW,
    draw_frames,
    frames_panel_height,
    set_axes_title,
    shorten,
    stacked_panels,
    titled_axes,
)
from vqa.tasks.scga.graphs import DrawnGraph
from vqa.tasks.scga.labels import label_name

if TYPE_CHECKING:
    from vqa.media.frames import Frames

FRAMES_PER_ROW = 5
MAX_FRAMES = 15
MAX_TURNS = 10
HIGHLIGHT: dict[str, Any] = {"color": RED, "fontweight": "bold"}


@dataclass(frozen=True)
class Explanation:
    """The text side of how SCGA answered one question."""

    question: str
    answer_words: list[str]
    is_copied: list[bool]  # for each answer word, whether the pointer outscored the vocabulary
    history: list[str]  # Turn 0 is the caption.
    chosen_turn: int
    question_words: list[str]
    turn_words: list[str]  # of the chosen turn
    attention: np.ndarray | None  # (question words, turn words), averaged over heads


def draw_scga(
    path: Path, explanation: Explanation, frames: "Frames | None", graph: DrawnGraph | None
) -> None:
    """Save a picture of the answer, the history, the attention and, unless blind, the graph."""
    heights = [0.9, 3.8]  # in inches
    if frames:
        rows = math.ceil(min(len(frames.seconds), MAX_FRAMES) / FRAMES_PER_ROW)
        heights.append(frames_panel_height(frames, rows, FRAMES_PER_ROW))
    with stacked_panels(path, heights) as panels:
        _draw_answer(panels[0], explanation)
        history_axes, attention_axes = panels[1].subplots(1, 2)
        _draw_history(history_axes, explanation.history, explanation.chosen_turn)
        _draw_attention(attention_axes, explanation)
        if frames and graph:
            _draw_graph(panels[2], frames, graph)


def _draw_answer(panel: SubFigure, explanation: Explanation) -> None:
    """Write the question, and under it the answer with its copied words highlighted."""
    title = shorten(explanation.question, 100)
    if any(explanation.is_copied):
        title += "     (red words are copied from the question)"
    axes = titled_axes(panel, title)
    previous_text = axes.text(0, 0.4, "")
    for word, is_copied in zip(explanation.answer_words, explanation.is_copied, strict=True):
        # Each word starts just after the bottom right corner of the word before it.
        previous_text = axes.annotate(
            shorten(word, 20),
            xy=(1, 0),
            xycoords=previous_text,
            xytext=(4, 0),
            textcoords="offset points",
            va="bottom",
            fontsize=min(13, 330 / len(explanation.answer_words)),
            **(HIGHLIGHT if is_copied else {}),
        )
        previous_text.set_in_layout(False)


def _draw_history(axes: Axes, history: list[str], chosen_turn: int) -> None:
    """List the last `MAX_TURNS` turns, or start at the highlighted chosen turn if it is earlier."""
    set_axes_title(axes, "Dialogue history, with the chosen turn in red")
    axes.set_axis_off()
    first_turn = max(0, min(chosen_turn, len(history) - MAX_TURNS))
    for line, text in enumerate(history[first_turn : first_turn + MAX_TURNS]):
        turn = first_turn + line
        label = shorten(f"{turn}  {text or '(no caption)'}", 72)
        style = HIGHLIGHT if turn == chosen_turn else {}
        axes.text(0, 0.97 - line / MAX_TURNS, label, va="top", fontsize=10, **style)


def _draw_attention(axes: Axes, explanation: Explanation) -> None:
    """Draw a heat map of the attention from the question's words to the chosen turn's words."""
    if explanation.attention is None:
        axes.set_axis_off()
        return
    rows = [shorten(word, 12) for word in explanation.question_words[:MAX_WORDS]]
    columns = [shorten(word, 12) for word in explanation.turn_words[:MAX_WORDS]]
    attention = explanation.attention[: len(rows), : len(columns)]
    heat_map = axes.imshow(attention, cmap="Blues", vmin=0, aspect="auto")
    axes.figure.colorbar(heat_map, ax=axes, label="Share of the question word's attention")
    set_axes_title(axes, "Attention from the question to the chosen turn")
    axes.set_xticks(range(len(columns)), columns, rotation=90, fontsize=min(10, 300 / len(columns)))
    axes.set_yticks(range(len(rows)), rows, fontsize=min(10, 150 / len(rows)))


def _draw_graph(panel: SubFigure, frames: "Frames", graph: DrawnGraph) -> None:
    """Draw the video's first frames, with the graph's edges and any detected objects on them."""
    if graph.detector_recipe:
        title = "Objects, with spatial edges (red) and temporal edges (blue)"
    else:
        title = "The features have no boxes, so each frame is one node, joined to the next frame"
    indices = np.arange(min(len(frames.seconds), MAX_FRAMES))
    frame_axes = draw_frames(panel, frames, indices, FRAMES_PER_ROW, title)
    if graph.detector_recipe:
        _draw_boxes(frame_axes, graph.nodes, graph.detector_recipe)
    _draw_edges(panel, frame_axes, graph)


def _draw_boxes(frame_axes: list[Axes], objects: Objects, detector_recipe: Recipe) -> None:
    """Draw each object's box and class name on its frame."""
    for frame, slot in np.argwhere(objects.valid[: len(frame_axes)]):
        axes = frame_axes[frame]
        left, top, width, height = objects.boxes[frame, slot]
        axes.add_patch(Rectangle((left, top), width, height, fill=False, color=YELLOW, lw=1.1))
        name = label_name(detector_recipe, int(objects.labels[frame, slot]))
        background = {"color": YELLOW, "pad": 0.4}
        axes.text(left, top, name, va="top", fontsize=6.5, clip_on=True, bbox=background)


def _draw_edges(panel: SubFigure, frame_axes: list[Axes], graph: DrawnGraph) -> None:
    """Join the centres of linked nodes: in red within a frame, and in blue between frames."""
    boxes = graph.nodes.boxes
    centres = (boxes[..., :2] + boxes[..., 2:] / 2).reshape(-1, 2)  # A box is x, y, width, height.
    nodes_per_frame = boxes.shape[1]
    node_count = len(frame_axes) * nodes_per_frame
    edges_once = np.triu(graph.edges[:node_count, :node_count], 1)
    for start, end in np.argwhere(edges_once):
        start_frame = start // nodes_per_frame
        end_frame = end // nodes_per_frame
        if start_frame == end_frame:
            x, y = centres[[start, end]].T
            frame_axes[start_frame].plot(x, y, "o-", color=RED, lw=0.9, ms=2.5)
        elif end_frame % FRAMES_PER_ROW != 0:  # A line to the next row would cross other frames.
            line = ConnectionPatch(
                centres[start],
                centres[end],
                coordsA=frame_axes[start_frame].transData,
                coordsB=frame_axes[end_frame].transData,
                color=BLUE,
                lw=0.7,
                alpha=0.7,
            )
            line.set_in_layout(False)
            panel.add_artist(line)
