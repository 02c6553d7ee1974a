"""A picture of SCGA's chosen turn, its attention, its video graph and the words it copied."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.patches import ConnectionPatch, Rectangle

from vqa.stores.features.kinds import Objects
from vqa.tasks.drawing import (
    BOX,
    LINK,
    MOST_WORDS,
    POINT,
    blank,
    frame_cells,
    panels_of,
    row_height,
    short,
)
from vqa.tasks.scga.labels import label_name

GRAPH_ROW, MOST_TURNS = 5, 10


@dataclass(frozen=True)
class Resolution:
    history: list[str]  # turn 0 is the caption
    turn: int
    turn_words: list[str]
    question: list[str]
    attention: np.ndarray | None  # (question, turn_words), a mean over heads
    answer: list[str]
    copied: list[bool]  # where the pointer scored higher than the vocabulary
    edges: np.ndarray | None  # (frames * objects, frames * objects)


def _words(axes: Any, words: list[str], marked: list[bool]) -> None:
    last = axes.text(0, 0.4, "")
    for word, mark in zip(words, marked, strict=True):
        style = {"color": POINT, "fontweight": "bold"} if mark else {}
        place = {"xycoords": last, "xytext": (4, 0), "textcoords": "offset points"}
        last = axes.annotate(
            short(word, 20),
            (1, 0),
            va="bottom",
            fontsize=min(13, 330 / len(words)),
            **place,
            **style,
        )
        last.set_in_layout(False)


def _history(axes: Any, found: Resolution) -> None:
    axes.set_title("History, with the chosen turn", loc="left", fontweight="bold")
    axes.set_axis_off()
    first = max(0, min(found.turn, len(found.history) - MOST_TURNS))
    for line, turn in enumerate(range(first, min(first + MOST_TURNS, len(found.history)))):
        style = {"color": POINT, "fontweight": "bold"} if turn == found.turn else {}
        text = short(f"{turn}  {found.history[turn] or '(no caption)'}", 72)
        axes.text(0, 0.97 - line / MOST_TURNS, text, va="top", fontsize=10, **style)


def _attention(axes: Any, found: Resolution) -> None:
    if found.attention is None:
        axes.set_axis_off()
        return
    rows, columns = (
        [short(w, 12) for w in one[:MOST_WORDS]] for one in (found.question, found.turn_words)
    )
    heat = axes.imshow(
        found.attention[: len(rows), : len(columns)], cmap="Blues", vmin=0, aspect="auto"
    )
    axes.figure.colorbar(heat, ax=axes, label="share of a word's attention")
    axes.set_title("Attention from the question to that turn", loc="left", fontweight="bold")
    axes.set_xticks(range(len(columns)), columns, rotation=90, fontsize=min(10, 300 / len(columns)))
    axes.set_yticks(range(len(rows)), rows, fontsize=min(10, 150 / len(rows)))


def _graph(
    panel: Any,
    shown: Any,
    objects: Objects,
    edges: np.ndarray,
    recipe: dict[str, Any],
    picks: np.ndarray,
) -> None:
    title = "Objects, with spatial edges (red) and temporal edges (blue)"
    if not recipe:
        title = "The features have no boxes, so each frame is a node, joined to the next"
    cells, each = frame_cells(panel, shown, picks, GRAPH_ROW, title), objects.valid.shape[1]
    centres = (objects.boxes[..., :2] + objects.boxes[..., 2:] / 2).reshape(-1, 2)
    for frame, slot in np.argwhere(objects.valid[picks] & bool(recipe)):
        left, top, width, height = objects.boxes[frame, slot]
        cells[frame].add_patch(Rectangle((left, top), width, height, fill=False, color=BOX, lw=1.1))
        name = label_name(recipe, int(objects.labels[frame, slot]))
        backing = {"color": BOX, "pad": 0.4}
        cells[frame].text(left, top, name, va="top", fontsize=6.5, clip_on=True, bbox=backing)
    for one, other in np.argwhere(np.triu(edges[: len(picks) * each, : len(picks) * each], 1)):
        before, after = one // each, other // each
        if before == after:
            cells[before].plot(*centres[[one, other]].T, "o-", color=POINT, lw=0.9, ms=2.5)
        elif after % GRAPH_ROW:  # A line to the next row would cross everything.
            ends = {"coordsA": cells[before].transData, "coordsB": cells[after].transData}
            line = ConnectionPatch(
                centres[one], centres[other], **ends, color=LINK, lw=0.7, alpha=0.7
            )
            line.set_in_layout(False)
            panel.add_artist(line)


def draw_scga(
    path: Path,
    question: str,
    found: Resolution,
    shown: Any,
    objects: Objects | None,
    recipe: dict[str, Any],
) -> None:
    picks = np.arange(min(len(shown.seconds), 3 * GRAPH_ROW) if shown else 0)
    heights = [0.9, 3.8] + (
        [-(-len(picks) // GRAPH_ROW) * row_height(shown, GRAPH_ROW) + 0.35] if shown else []
    )
    with panels_of(path, heights) as panels:
        asked = short(question, 100)
        _words(
            blank(panels[0], asked + "     (copied words are red)" * any(found.copied)),
            found.answer,
            found.copied,
        )
        left, right = panels[1].subplots(1, 2)
        _history(left, found)
        _attention(right, found)
        if objects is not None and found.edges is not None:
            _graph(panels[2], shown, objects, found.edges, recipe, picks)
