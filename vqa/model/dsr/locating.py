"""Step 2 of `best`: find when and where each phrase occurs in the video.

Words and cells are compared in one linear space. On a few hundred videos, a deeper network on the
features memorises the videos before it learns what a word looks like.

Shapes: V videos, N questions, L tokens, P phrases, T by h by w cells, C stored channels, d width.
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
from vqa.model.layers import at_least_fp32, sinusoids, zero_linear

CELL_SCALE = 2  # Cells of one video differ less than videos do.


class EncodedVideos(NamedTuple):
    mean: Tensor  # (V, d): the mean of all cells of a video
    cells: Tensor  # (V, T, h, w, d): each cell minus that mean

    def salience(self) -> Tensor:
        """Return how much each cell stands out (V, T, h, w): its log norm less its frame's mean."""
        log_norm = (at_least_fp32(self.cells.detach()).norm(dim=-1) + 1e-6).log()
        return log_norm - log_norm.mean((2, 3), keepdim=True)


class Locations(NamedTuple):
    """Where each phrase of each question was found."""

    scores: Tensor  # (N, P, T, h, w): how well each cell fits, in appearance and position
    times: Tensor  # (N, P, T): the softmax of the scores, summed within each frame
    best_match: Tensor  # (N, P): a soft maximum over the cells, by appearance alone
    presence: Tensor  # (N, P): how well the phrase fits the mean of the video
    appearances: Tensor  # (N, P, d): the vectors that were searched for

    @property
    def probability_earlier(self) -> Tensor:
        """For each frame, the probability (N, P, T) that the phrase occurred before that frame.

        An occurrence in the frame itself counts by half.
        """
        return self.times.cumsum(-1) - self.times / 2


class VideoEncoder(nn.Module):
    """Projects the stored features to the model's width, once for all of a video's questions."""

    def __init__(self, config: DsrConfig, channels: int, has_gaps: bool = False) -> None:
        super().__init__()
        self.input = FeatureInput(
            channels,
            config.feature_dropout,
            standardise=config.standardise,
            power=config.feature_power,
            has_gaps=has_gaps,
        )
        self.project = nn.Linear(channels, config.width, bias=False)
        with torch.no_grad():  # The initial weights stay as noise in every match, so start small.
            self.project.weight.mul_(0.1)

    def embed(self, features: Tensor) -> Tensor:
        """Prepare stored features (V, ..., C), and project them to (V, ..., d)."""
        return self.project(self.input(features, self.project.weight))

    def forward(self, grids: Tensor) -> EncodedVideos:
        """Embed grids (V, T, h, w, C), and split each video into its mean and its centred cells."""
        cells = self.embed(grids)
        mean = cells.mean((1, 2, 3))
        return EncodedVideos(mean, cells - mean[:, None, None, None])


class Positions(nn.Module):
    """A learned embedding for each frame, row and column. A cell's position is the sum of three."""

    def __init__(self, width: int, sides: tuple[int, ...]) -> None:
        super().__init__()
        frames, rows, columns = sides
        self.time = nn.Parameter(sinusoids(frames, width, max_timescale=frames))
        self.row = nn.Parameter(torch.randn(rows, width))
        self.column = nn.Parameter(torch.randn(columns, width))

    def spatial_embeddings(self) -> Tensor:
        """Return row plus column embeddings (h, w, d), centred so that a 1 x 1 grid gets zeros."""
        embeddings = self.row[:, None] + self.column
        return embeddings - embeddings.mean((0, 1))

    def match(self, queries: Tensor) -> Tensor:
        """Return scaled dot products (..., T, h, w) of queries (..., d) with cells' positions."""
        queries = queries * queries.shape[-1] ** -0.5
        by_time = queries @ self.time.T
        by_row = queries @ self.row.T
        by_column = queries @ self.column.T
        return by_time[..., None, None] + by_row[..., None, :, None] + by_column[..., None, None, :]


class PhraseLocator(nn.Module):
    """Scores every cell of a video for each phrase, by appearance and by position."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.position_query = zero_linear(width, width, bias=False)

    def forward(
        self,
        phrases: Phrases,
        word_appearances: Tensor,  # (N, L, d): the appearance vector of each token
        videos: EncodedVideos,
        positions: Positions,
        grouping: Grouping,
    ) -> Locations:
        """Find when and where each phrase occurs in its question's video, and how clearly."""
        appearances = phrases.membership @ word_appearances  # (N, P, d)
        # `match_cells` expects an axis of heads, which has size 1 here.
        cell_matches = match_cells(appearances[:, :, None], videos.cells[..., None, :], grouping)
        appearance_scores = CELL_SCALE * at_least_fp32(cell_matches[:, :, 0])  # (N, P, T, h, w)
        scores = appearance_scores + positions.match(self.position_query(phrases.meanings))
        times = scores.flatten(3).logsumexp(-1).softmax(-1)  # (N, P, T): a distribution over frames

        flat_scores = appearance_scores.flatten(2)
        # The log of the mean of exp is a soft maximum over the cells.
        best_match = flat_scores.logsumexp(-1) - math.log(flat_scores.shape[-1])
        video_mean = videos.mean.index_select(0, grouping.video)
        presence = at_least_fp32(appearances @ video_mean[..., None])[..., 0]
        return Locations(scores, times, best_match, presence, appearances)


def mention_loss(locations: Locations, video_means: Tensor, video_index: Tensor) -> Tensor:
    """Return the cross-entropy of picking each question's video (N,) among `video_means` (V, d).

    A question mostly mentions what its video shows. So this loss, which resembles Eq. 5, teaches
    the words' appearance vectors far sooner than the answers do.
    """
    question_appearance = locations.appearances.sum(1)
    return functional.cross_entropy(at_least_fp32(question_appearance @ video_means.T), video_index)
