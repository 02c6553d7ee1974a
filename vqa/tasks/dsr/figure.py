"""A picture of where DSR sampled a video, and of the question's parse."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from vqa.tasks.drawing import (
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
    heights = [0.8, row_height(shown, STRIP) + 0.35] if shown else [0.8]
    heights += [1.2] * bool(sampled) + [1.9] * (parse is not None)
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
            strip = frame_cells(panels.pop(0), shown, picks, STRIP, title)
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
