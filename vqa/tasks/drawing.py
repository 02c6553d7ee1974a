"""Panels, strips of frames and colours that both models' pictures use."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib import font_manager
from matplotlib.figure import Figure

from vqa.common.console import plain, warn
from vqa.common.errors import VqaError
from vqa.common.files import replacing

INK, POINT, LINK, BOX = "#1f2933", "#ff3d2e", "#1f78d1", "#ffd21f"
MOST_WORDS = 32


def _fonts() -> dict[str, Any]:
    """Fonts for other scripts stand behind the default one, where the machine has them."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    others = sorted(
        name for name in installed if re.match(r"Noto Sans|WenQuanYi|Arial Unicode", name)
    )
    return {"font.family": ["DejaVu Sans", *others], "svg.fonttype": "none"}


@contextmanager
def panels_of(path: Path, heights: list[float]) -> Iterator[list[Any]]:
    """Panels of these heights, in inches, one above another."""
    kind = path.suffix.lower().lstrip(".")
    if kind not in ("png", "pdf", "svg", "jpg"):
        raise VqaError(f"{path} should end in .png (or .pdf, .svg or .jpg).")
    # Dollar signs in a question are not mathematics.
    with (
        matplotlib.rc_context({"text.parse_math": False, "text.color": INK, **_fonts()}),
        warnings.catch_warnings(record=True) as heard,
    ):
        warnings.filterwarnings("always", "Glyph")
        figure = Figure((14, sum(heights)), 100, layout="constrained")
        yield list(figure.subfigures(len(heights), 1, False, height_ratios=heights)[:, 0])
        with replacing(path) as scratch:
            figure.savefig(scratch, format=kind)
    if any("Glyph" in str(one.message) for one in heard):
        warn(
            f"Some characters are drawn as boxes in {path}, as no font here has them. Install "
            "Noto's fonts, or write a .svg, which a browser draws."
        )


def short(text: str, width: int) -> str:
    return plain(text if len(text) <= width else text[: width - 3] + "...")


def blank(panel: Any, title: str) -> Any:
    axes = panel.subplots()
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_axis_off()
    return axes


def frame_cells(panel: Any, shown: Any, picks: np.ndarray, across: int, title: str) -> list[Any]:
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


def row_height(shown: Any, across: int) -> float:
    height, width = shown.pixels.shape[1:3]
    return float(min(14 / across * height / width, 3) + 0.25)
