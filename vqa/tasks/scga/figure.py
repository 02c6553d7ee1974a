"""A picture of SCGA's chosen turn, its attention, its video graph and the words it copied."""

import textwrap
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import SubFigure

from vqa.tasks.base import Answer
from vqa.tasks.drawing import RED, set_axes_title, shorten, stacked_panels, titled_axes
from vqa.tasks.scga import graph_figure
from vqa.tasks.scga.graphs import DrawnGraph

if TYPE_CHECKING:
    from vqa.media.frames import Frames

MAX_TURNS = 10
MAX_HISTORY_LINES = 3  # of one turn
MAX_QUESTION_WORDS = 16
MAX_TURN_WORDS = 48
LINE_CHARACTERS = 150
LINE_INCHES = 0.2
TITLE_INCHES = 0.4
WORD_LABELS_INCHES = 0.6
HIGHLIGHT: dict[str, Any] = {"color": RED, "fontweight": "bold"}


@dataclass(frozen=True)
class Explanation:
    """The text side of how SCGA answered one question."""

    question: str
    answer_words: list[str]
    is_copied: list[bool]  # for each answer word, whether the pointer outscored the vocabulary
    history: list[str]  # Turn 0 is the caption.
    chosen_turn: int | None  # None if the model chooses none
    question_words: list[str]
    turn_words: list[str]  # of the chosen turn
    attention: np.ndarray | None  # (question words, turn words), averaged over heads


def draw_scga(
    path: Path,
    explanation: Explanation,
    answer: Answer,
    frames: "Frames | None",
    graph: DrawnGraph | None,
) -> None:
    """Save a picture of the answer and of whichever exist of the graph, history and attention."""
    history_lines = _history_lines(explanation.history, explanation.chosen_turn)
    attention = explanation.attention
    heights = {"answer": 1.0}  # in inches
    if graph:
        heights["graph"] = graph_figure.panel_height(frames)
    if history_lines:
        heights["history"] = TITLE_INCHES + LINE_INCHES * len(history_lines)
    # All attention goes to a turn of a single word, which needs no picture.
    if attention is not None and attention.shape[1] > 1:
        rows_inches = LINE_INCHES * min(len(attention), MAX_QUESTION_WORDS)
        heights["attention"] = TITLE_INCHES + rows_inches + WORD_LABELS_INCHES
    with stacked_panels(path, list(heights.values())) as panel_list:
        panels = dict(zip(heights, panel_list, strict=True))
        _draw_answer(panels["answer"], explanation, answer)
        if graph:
            graph_figure.draw_graph(panels["graph"], answer, frames, graph)
        if history_lines:
            _draw_history(panels["history"], history_lines)
        if attention is not None and "attention" in panels:
            _draw_attention(panels["attention"].subplots(), attention, explanation)


def _draw_answer(panel: SubFigure, explanation: Explanation, answer: Answer) -> None:
    """Write the question, the answer with its copied words highlighted, and the evidence."""
    axes = titled_axes(panel, shorten(explanation.question, 120))
    remarks = [f"Confidence: {answer.confidence:.0%}."]
    if answer.evidence:
        start, end = answer.evidence
        remarks.append(f"Evidence: {start:.1f} to {end:.1f} s.")
    if any(explanation.is_copied):
        remarks.append("Red words are copied from the question.")
    axes.text(0, 0.05, "  ".join(remarks), fontsize=10)
    words = [shorten(word, 20) for word in explanation.answer_words]
    character_count = max(1, len(" ".join(words)))
    previous_text = axes.text(0, 0.5, "")
    for word, is_copied in zip(words, explanation.is_copied, strict=True):
        # Each word starts at the bottom right corner of the word before it.
        previous_text = axes.annotate(
            f"{word} ",
            xy=(1, 0),
            xycoords=previous_text,
            va="bottom",
            fontsize=min(13, 1500 / character_count),
            **(HIGHLIGHT if is_copied else {}),
        )
        previous_text.set_in_layout(False)


def _history_lines(history: list[str], chosen_turn: int | None) -> list[tuple[str, bool]]:
    """Wrap the last `MAX_TURNS` turns, or those from the chosen turn if that is earlier.

    Each line comes with whether it is part of the chosen turn. An empty history has no lines.
    """
    if not any(history):
        return []
    first_turn = max(0, len(history) - MAX_TURNS)
    if chosen_turn is not None:
        first_turn = min(first_turn, chosen_turn)
    lines = []
    for turn, text in enumerate(history[first_turn : first_turn + MAX_TURNS], first_turn):
        label = shorten(f"{turn}  {text or '(no caption)'}", MAX_HISTORY_LINES * LINE_CHARACTERS)
        for line in textwrap.wrap(label, LINE_CHARACTERS, subsequent_indent="    "):
            lines.append((line, turn == chosen_turn))
    return lines


def _draw_history(panel: SubFigure, lines: list[tuple[str, bool]]) -> None:
    """List the lines of the history, and highlight those of the chosen turn."""
    title = "Dialogue history"
    if any(is_chosen for _, is_chosen in lines):
        title += ", with the chosen turn in red"
    axes = titled_axes(panel, title)
    for row, (line, is_chosen) in enumerate(lines):
        style = HIGHLIGHT if is_chosen else {}
        text = axes.text(0, 1 - row / len(lines), line, va="top", fontsize=10, **style)
        text.set_in_layout(False)


def _draw_attention(axes: Axes, attention: np.ndarray, explanation: Explanation) -> None:
    """Draw a heat map of the attention from the question's words to the chosen turn's words.

    The end of a long turn shares one column, so that each row still adds up to 1.
    """
    rows = [shorten(word, 12) for word in explanation.question_words[:MAX_QUESTION_WORDS]]
    columns = [shorten(word, 12) for word in explanation.turn_words[:MAX_TURN_WORDS]]
    shown, rest = np.split(attention[: len(rows)], [len(columns)], axis=1)
    if rest.size:
        shown = np.column_stack([shown, rest.sum(1)])
        columns.append("(the rest)")
    heat_map = axes.imshow(shown, cmap="Blues", vmin=0, aspect="auto")
    axes.figure.colorbar(heat_map, ax=axes, pad=0.01, aspect=10)
    set_axes_title(axes, "Share of each question word's attention to the chosen turn")
    axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(labelsize=9)
