"""Reads videos at sampled points as Eq. 2 does, with one matrix product for each video.

Shapes: V videos, G question slots a video, N questions, Q queries, M heads, K points,
T by h by w cells, d width. Coordinates are (time, row, column), in cells; cell i is centred on i.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Grouping(NamedTuple):
    """Arranges a batch's N questions in a table of V videos by G slots. Some slots may be empty."""

    slot: Tensor  # (N,): each question's index in the flattened table
    size: int  # G

    @property
    def video(self) -> Tensor:
        """The index (N,) of each question's video."""
        return self.slot // self.size

    def by_video(self, per_question: Tensor, video_count: int) -> Tensor:
        """Put the queries of all questions about a video on one axis, with zeros in empty slots.

        The shape goes from (N, Q, M, ...) to (V, M, G * Q, ...).
        """
        empty_slots = per_question.new_zeros(video_count * self.size, *per_question.shape[1:])
        slots = empty_slots.index_copy(0, self.slot, per_question)
        per_video = slots.unflatten(0, (video_count, self.size)).flatten(1, 2)
        return per_video.transpose(1, 2).contiguous()

    def by_question(self, per_video: Tensor) -> Tensor:
        """Undo `by_video`: turn (V, M, G * Q, ...) into (N, Q, M, ...), without the empty slots."""
        slots = per_video.transpose(1, 2).unflatten(1, (self.size, -1)).flatten(0, 1)
        return slots.index_select(0, self.slot)


class Samples(NamedTuple):
    """The points at which a video is sampled, and the weight of each point."""

    points: Tensor  # (N, Q, M, K, 3)
    weights: Tensor  # (N, Q, M, K)


def interpolation_weights(coordinates: Tensor, length: int) -> Tensor:
    """Return the weight (..., length) that linear interpolation gives each cell of an axis."""
    cell_centres = torch.arange(length, device=coordinates.device)
    distance = (coordinates[..., None] - cell_centres).abs()
    return (1 - distance).relu()


def trilinear_sum(values: Tensor, samples: Samples, grouping: Grouping) -> Tensor:
    """Compute Eq. 2's sum_k A_k X(p_k) for each head, from values (V, T, h, w, M, d/M): (N, Q, d).

    Trilinear interpolation with zero padding weighs a cell by a product of one weight for each
    axis. The volume is small, so the weights of all its cells are formed, and one matrix product
    serves every question about a video.
    """
    video_count, frames, rows, columns = values.shape[:4]
    points = grouping.by_video(samples.points, video_count)  # (V, M, G * Q, K, 3)
    point_weights = grouping.by_video(samples.weights, video_count)
    time_weights = interpolation_weights(points[..., 0], frames)
    row_weights = interpolation_weights(points[..., 1], rows)
    column_weights = interpolation_weights(points[..., 2], columns)
    space_weights = (row_weights[..., None] * column_weights[..., None, :]).flatten(-2)
    # This product sums over the K points, and gives (V, M, G * Q, T * h * w).
    cell_weights = ((time_weights * point_weights[..., None]).mT @ space_weights).flatten(-2)
    head_sums = cell_weights @ values.flatten(1, 3).transpose(1, 2)
    return grouping.by_question(head_sums).flatten(2)


def match_cells(queries: Tensor, keys: Tensor, grouping: Grouping) -> Tensor:
    """Return each query's dot product with every cell of its question's video.

    It takes queries (N, Q, M, d/M) and keys (V, T, h, w, M, d/M), and returns (N, Q, M, T, h, w).
    """
    queries_by_video = grouping.by_video(queries, video_count=len(keys))
    products = queries_by_video @ keys.flatten(1, 3).permute(0, 2, 3, 1)
    return grouping.by_question(products).unflatten(-1, keys.shape[1:4])
