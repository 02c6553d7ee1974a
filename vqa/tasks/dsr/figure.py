"""A picture of where DSR sampled a video, and of the question's parse."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from vqa.tasks.drawing import (
    INK,
    LINK,
    MOST_WORDS,
    POINT,
    blank,
    frame_cells,
    panels_of,
    row_height,
    short,
)

STRIP = 8  # frames


@dataclass(frozen=True)
class Sampled:
    points: np.ndarray  # (n, 3): time, row and column, as shares of the video
    weights: np.ndarray  # (n,)


def _arcs(panel: Any, question: str, parse: np.ndarray) -> None:
    axes = blank(panel, "Dependency arcs, from each word to its governor")
    words = [short(question[start:end], 16) for start, end, _ in parse[:MOST_WORDS]]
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


def _scatter(strip: list[Any], sampled: Sampled) -> None:
    """Points that would hide each other are drawn as one, with their weights added."""
    when, row, column = sampled.points.T
    places = np.stack([np.floor(when * len(strip)), (30 * row).round(), (30 * column).round()], 1)
    spots, spot_of_point = np.unique(places, axis=0, return_inverse=True)
    weights = np.bincount(spot_of_point.ravel(), sampled.weights)
    for index, axes in enumerate(strip):
        here = spots[:, 0] == index
        y, x = spots[here, 1:].T / 30
        sizes = 400 * weights[here] / weights.max()
        axes.scatter(x, y, sizes, "white", alpha=0.85, edgecolors=INK, linewidths=0.6)


def _timeline(panel: Any, strip: list[Any], seconds: np.ndarray, sampled: Sampled) -> None:
    """Under each shown frame, the weight on the stored frames that it stands for."""
    mass, _ = np.histogram(sampled.points[:, 0], len(seconds), (0, 1), weights=sampled.weights)
    shares = 100 * mass / sampled.weights.sum()
    panel.suptitle("Sampled weight over time", x=0.004, ha="left", fontweight="bold")
    figure = panel.get_figure(root=True)
    figure.draw_without_rendering()  # The frames' places are known once they are laid out.
    owner = (2 * np.arange(len(seconds)) + 1) * len(strip) // (2 * len(seconds))
    for index, above in enumerate(strip):
        box, own = above.get_position(), np.flatnonzero(owner == index)
        axes = panel.add_axes((box.x0, 0.2, box.width, 0.55))
        axes.set_in_layout(False)
        axes.bar(np.arange(len(own)), shares[own], 0.85, color=POINT)
        marks = np.arange(0, len(own), -(-len(own) // 4))
        axes.set_xticks(marks, [f"{seconds[own[mark]]:.1f} s" for mark in marks], fontsize=8)
        axes.set(xlim=(-0.5, len(own) - 0.5), ylim=(0, 1.25 * max(shares.max(), 1)))
        axes.set_yticks(
            [0, top := max(1, round(shares.max()))],
            ["0%", f"{top}%"] if not index else ["", ""],
            fontsize=8,
        )
        axes.tick_params("y", direction="in", pad=-22)
        axes.grid(axis="y", lw=0.4)
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines["left"].set_visible(index == 0)


def draw_dsr(
    path: Path,
    question: str,
    chances: dict[str, float],
    parse: np.ndarray | None,
    shown: Any,
    sampled: Sampled | None,
) -> None:
    across = min(max(len(shown.seconds), 4), STRIP) if shown else STRIP
    heights = [0.8, row_height(shown, across) + 0.35] if shown else [0.8]
    if sampled:
        heights.append(1.2)
    if parse is not None:
        heights.append(1.9)
    with panels_of(path, heights) as panels:
        best = (f"{short(text, 40)} ({chance:.0%})" for text, chance in islice(chances.items(), 3))
        blank(panels.pop(0), short(question, 130)).text(0, 0.4, "     ".join(best), fontsize=12)
        if shown:
            count = min(STRIP, len(shown.seconds))
            picks = (2 * np.arange(count) + 1) * len(shown.seconds) // (2 * count)
            title = (
                "Sampled points on the nearest frame, sized by weight"
                if sampled
                else "This variant samples no points"
            )
            strip = frame_cells(panels.pop(0), shown, picks, across, title)
        if sampled:
            _scatter(strip, sampled)
            below = panels.pop(0)
        if parse is not None:
            _arcs(panels.pop(0), question, parse)
        if sampled:
            _timeline(below, strip, shown.seconds, sampled)
