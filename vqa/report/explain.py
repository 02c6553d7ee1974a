"""Pictures of what a model attended to."""

import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch, Rectangle

from vqa.console import plain
from vqa.errors import VqaError
from vqa.files import replacing
from vqa.report.findings import Resolution, Sampled
from vqa.report.labels import label_name
from vqa.stores.store import Objects

INK, POINT, LINK, BOX = "#1f2933", "#ff3d2e", "#1f78d1", "#ffd21f"
STRIP, GRAPH_ROW, MOST_WORDS, MOST_TURNS = 8, 5, 32, 10


@contextmanager
def _figure(path: Path, heights: list[float]) -> Iterator[list[Any]]:
    """Panels of these heights, in inches, one above another."""
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("png", "pdf", "svg", "jpg"):
        raise VqaError(f"{path} should end in .png (or .pdf, .svg or .jpg).")
    # Dollar signs in a question are not mathematics.
    with (
        matplotlib.rc_context({"text.parse_math": False, "text.color": INK}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently|constrained_layout")
        figure = Figure((14, sum(heights)), 100, layout="constrained")
        yield list(figure.subfigures(len(heights), 1, False, height_ratios=heights)[:, 0])
        with replacing(path) as scratch:
            figure.savefig(scratch, format=kind)


def _short(text: str, width: int) -> str:
    return plain(text if len(text) <= width else text[: width - 3] + "...")


def _blank(panel: Any, title: str) -> Any:
    axes = panel.subplots()
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_axis_off()
    return axes


def _frames(panel: Any, shown: Any, picks: np.ndarray, across: int, title: str) -> list[Any]:
    panel.suptitle(title, x=0.004, ha="left", fontweight="bold")
    cells = list(panel.subplots(-(-len(picks) // across), across, squeeze=False).flat)
    height, width = shown.pixels.shape[1:3]
    for axes in cells:
        axes.set_axis_off()
    for axes, index in zip(cells, picks, strict=False):
        axes.imshow(shown.pixels[index], extent=(0, 1, 1, 0), aspect=height / width)
        axes.set_title(f"{shown.seconds[index]:.1f} s", fontsize=9, pad=2)
        axes.set_autoscale_on(False)
    return cells[: len(picks)]


def _row_height(shown: Any, across: int) -> float:
    height, width = shown.pixels.shape[1:3]
    return float(min(14 / across * height / width, 3) + 0.25)


def _arcs(panel: Any, question: str, parse: np.ndarray) -> None:
    axes = _blank(panel, "Dependency arcs, from each word to its governor")
    words = [_short(question[start:end], 16) for start, end, _ in parse[:MOST_WORDS]]
    ends = np.cumsum([len(word) + 2 for word in words])
    centres = ends - [len(word) / 2 + 1 for word in words]
    longest = max(1, *(abs(head - index) for index, head in enumerate(parse[:MOST_WORDS, 2])))
    for index, word in enumerate(words):
        axes.text(centres[index], 0, word, ha="center", va="top", fontsize=min(13, 1500 / ends[-1]))
        if (head := parse[index, 2]) != index and head < len(words):
            turn = np.linspace(0, np.pi, 40)
            x = centres[index] + (centres[head] - centres[index]) * (1 - np.cos(turn)) / 2
            axes.plot(
                x, 0.05 + np.sin(turn) * (abs(head - index) / longest) ** 0.7, color=LINK, lw=1.2
            )
            axes.plot(x[-1], 0.08, "v", color=LINK)
    axes.set(xlim=(0, max(ends[-1], 60)), ylim=(-0.3, 1.1))


def _timeline(panel: Any, seconds: np.ndarray, sampled: Sampled) -> None:
    axes = panel.subplots()
    mass, _ = np.histogram(sampled.points[:, 0], len(seconds), (0, 1), weights=sampled.weights)
    axes.bar(np.arange(len(seconds)), mass / sampled.weights.sum(), 0.85, color=POINT)
    ticks = np.arange(0, len(seconds), max(1, len(seconds) // 16))
    axes.set_xticks(ticks, [f"{seconds[tick]:.1f} s" for tick in ticks])
    axes.set(xlim=(-0.5, len(seconds) - 0.5), yticks=[])
    axes.set_title("Sampled weight over time", loc="left", fontweight="bold")
    axes.spines[["left", "top", "right"]].set_visible(False)


def draw_dsr(
    path: Path,
    question: str,
    chances: dict[str, float],
    parse: np.ndarray | None,
    shown: Any,
    sampled: Sampled | None,
) -> None:
    heights = [0.8, _row_height(shown, STRIP) + 0.35] if shown else [0.8]
    heights += [1.2] * bool(sampled) + [1.9] * (parse is not None)
    with _figure(path, heights) as panels:
        best = (f"{_short(text, 40)} ({chance:.0%})" for text, chance in islice(chances.items(), 3))
        _blank(panels.pop(0), _short(question, 130)).text(0, 0.4, "     ".join(best), fontsize=12)
        if shown:
            count = min(STRIP, len(shown.seconds))
            picks = (2 * np.arange(count) + 1) * len(shown.seconds) // (2 * count)
            title = (
                "Sampled points on the nearest frame, sized by weight"
                if sampled
                else "This variant samples no points"
            )
            strip = _frames(panels.pop(0), shown, picks, STRIP, title)
        if sampled:
            when, row, column = sampled.points.T
            for index, axes in enumerate(strip):
                here = np.floor(when * count) == index
                sizes = 110 * sampled.weights[here] / sampled.weights.max()
                axes.scatter(
                    column[here],
                    row[here],
                    sizes,
                    POINT,
                    alpha=0.75,
                    edgecolors="white",
                    linewidths=0.3,
                )
            _timeline(panels.pop(0), shown.seconds, sampled)
        if parse is not None:
            _arcs(panels.pop(0), question, parse)


def _words(axes: Any, words: list[str], marked: list[bool]) -> None:
    last = axes.text(0, 0.4, "")
    for word, mark in zip(words, marked, strict=True):
        style = {"color": POINT, "fontweight": "bold"} if mark else {}
        place = {"xycoords": last, "xytext": (4, 0), "textcoords": "offset points"}
        last = axes.annotate(
            _short(word, 20),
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
        text = _short(f"{turn}  {found.history[turn] or '(no caption)'}", 72)
        axes.text(0, 0.97 - line / MOST_TURNS, text, va="top", fontsize=10, **style)


def _attention(axes: Any, found: Resolution) -> None:
    if found.attention is None:
        axes.set_axis_off()
        return
    rows, columns = (
        [_short(w, 12) for w in one[:MOST_WORDS]] for one in (found.question, found.turn_words)
    )
    axes.imshow(found.attention[: len(rows), : len(columns)], cmap="Blues", vmin=0, aspect="auto")
    axes.set_title("Attention from the question to that turn", loc="left", fontweight="bold")
    axes.set_xticks(range(len(columns)), columns, rotation=45, ha="right")
    axes.set_yticks(range(len(rows)), rows)


def _graph(
    panel: Any,
    shown: Any,
    objects: Objects,
    edges: np.ndarray,
    recipe: dict[str, Any],
    picks: np.ndarray,
) -> None:
    title = "Objects, with spatial edges (red) and temporal edges (blue)"
    cells, each = _frames(panel, shown, picks, GRAPH_ROW, title), objects.valid.shape[1]
    centres = (objects.boxes[..., :2] + objects.boxes[..., 2:] / 2).reshape(-1, 2)
    for frame, slot in np.argwhere(objects.valid[picks]):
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
    path: Path, found: Resolution, shown: Any, objects: Objects | None, recipe: dict[str, Any]
) -> None:
    picks = np.arange(min(len(shown.seconds), 3 * GRAPH_ROW) if shown else 0)
    heights = [0.9, 3.2] + (
        [-(-len(picks) // GRAPH_ROW) * _row_height(shown, GRAPH_ROW) + 0.35] if shown else []
    )
    with _figure(path, heights) as panels:
        asked = textwrap.shorten(" ".join(found.question), 100)
        _words(
            _blank(panels[0], f"{plain(asked)}     (copied words are red)"),
            found.answer,
            found.copied,
        )
        left, right = panels[1].subplots(1, 2)
        _history(left, found)
        _attention(right, found)
        if objects is not None and found.edges is not None:
            _graph(panels[2], shown, objects, found.edges, recipe, picks)
