"""Step 2 of `best`: find each phrase in time and place.

Words and cells meet in one linear space. On a few hundred videos, a deeper network that reads the
features learns the videos by heart before it learns what a word looks like.

Shapes: V videos, N questions, P phrases, T by h by w cells, C stored channels, d width.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vqa.model.dsr.config import DsrConfig
from vqa.model.dsr.phrases import Phrases
from vqa.model.dsr.sampling import Grouping, match_cells
from vqa.model.features import FeatureInput
from vqa.model.layers import precise, sinusoids, zero_linear

CELL_SCALE = 2  # Cells of one video differ less than videos do.


class Video(NamedTuple):
    mean: Tensor  # (V, d): what the whole video shows
    cells: Tensor  # (V, T, h, w, d): how each cell differs from that

    def salience(self) -> Tensor:
        """(V, T, h, w): the log of how much each cell stands out, against the rest of its frame."""
        size = (precise(self.cells.detach()).norm(dim=-1) + 1e-6).log()
        return size - size.mean((2, 3), keepdim=True)


class Locations(NamedTuple):
    scores: Tensor  # (N, P, T, h, w): how well each cell fits the phrase, in looks and position
    times: Tensor  # (N, P, T): the same, as a distribution over the frames
    best_match: Tensor  # (N, P): a soft maximum over the cells, by looks alone
    presence: Tensor  # (N, P): how well the phrase fits the video as a whole
    looks: Tensor  # (N, P, d): what was looked for

    @property
    def elapsed(self) -> Tensor:
        """(N, P, T): for each frame, the probability that the phrase came before it."""
        return self.times.cumsum(-1) - self.times / 2


class VideoEncoder(nn.Module):
    """The only part that reads the stored features. It runs once a video."""

    def __init__(self, config: DsrConfig, channels: int) -> None:
        super().__init__()
        self.input = FeatureInput(
            channels,
            config.feature_dropout,
            standardise=config.standardise,
            power=config.feature_power,
        )
        self.project = nn.Linear(channels, config.width, bias=False)
        with torch.no_grad():  # Whatever it starts with stays as noise in every match.
            self.project.weight.mul_(0.1)

    def embed(self, features: Tensor) -> Tensor:
        """(V, ..., C) -> (V, ..., d)"""
        return self.project(self.input(features, self.project.weight))

    def forward(self, grids: Tensor) -> Video:
        cells = self.embed(grids)
        mean = cells.mean((1, 2, 3))
        return Video(mean, cells - mean[:, None, None, None])


class Positions(nn.Module):
    """An embedding for each frame, row and column."""

    def __init__(self, width: int, sides: tuple[int, ...]) -> None:
        super().__init__()
        frames, rows, columns = sides
        self.time = nn.Parameter(sinusoids(frames, width, frames))
        self.row = nn.Parameter(torch.randn(rows, width))
        self.column = nn.Parameter(torch.randn(columns, width))

    def places(self) -> Tensor:
        """(h, w, d), less their mean: a grid of one cell has no place to tell."""
        places = self.row[:, None] + self.column
        return places - places.mean((0, 1))

    def match(self, queries: Tensor) -> Tensor:
        """Scaled dot products of queries (..., d) with each cell's position: (..., T, h, w)."""
        queries = queries * queries.shape[-1] ** -0.5
        time, row, column = (queries @ axis.T for axis in (self.time, self.row, self.column))
        return time[..., None, None] + row[..., None, :, None] + column[..., None, None, :]


class PhraseLocator(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.position_query = zero_linear(width, width, bias=False)

    def forward(
        self,
        phrases: Phrases,
        word_looks: Tensor,
        video: Video,
        positions: Positions,
        grouping: Grouping,
    ) -> Locations:
        """`word_looks` (N, L, d) is what each token of the question looks like."""
        looks = phrases.membership @ word_looks
        appearance = match_cells(looks[:, :, None], video.cells[..., None, :], grouping)
        appearance = CELL_SCALE * precise(appearance[:, :, 0])
        scores = appearance + positions.match(self.position_query(phrases.meanings))
        times = scores.flatten(3).logsumexp(-1).softmax(-1)
        cells = appearance.flatten(2)
        best_match = cells.logsumexp(-1) - math.log(cells.shape[-1])
        presence = precise(looks @ video.mean.index_select(0, grouping.video)[..., None])[..., 0]
        return Locations(scores, times, best_match, presence, looks)


def mention_loss(locations: Locations, means: Tensor, video: Tensor) -> Tensor:
    """Cross-entropy of each question's own `video` (N,) among the `means` (V, d), as in Eq. 5.

    A question mostly mentions what its video shows. That teaches what words look like far sooner
    than the answers do, and the same looks then find the words in time.
    """
    return functional.cross_entropy(precise(locations.looks.sum(1) @ means.T), video)
