"""Reading a video at sampled points, as Eq. 2 does, with each video's part done once.

Shapes: V videos, G question slots a video, N questions, Q queries, M heads, K points,
T by h by w cells, d width. Coordinates are (time, row, column), in cells; cell i is centred on i.
"""

from typing import NamedTuple

import torch
from torch import Tensor


class Grouping(NamedTuple):
    slot: Tensor  # (N,) each question's place among V * G; its video is slot // G
    size: int  # G

    @property
    def video(self) -> Tensor:
        return self.slot // self.size

    def by_video(self, x: Tensor, videos: int) -> Tensor:
        """(N, Q, M, ...) -> (V, M, G * Q, ...), with zeros in the slots that no question has."""
        slots = x.new_zeros(videos * self.size, *x.shape[1:]).index_copy(0, self.slot, x)
        return slots.unflatten(0, (videos, -1)).flatten(1, 2).transpose(1, 2).contiguous()

    def by_question(self, x: Tensor) -> Tensor:
        """The inverse of `by_video`."""
        slots = x.transpose(1, 2).unflatten(1, (self.size, -1)).flatten(0, 1)
        return slots.index_select(0, self.slot)


class Samples(NamedTuple):
    points: Tensor  # (N, Q, M, K, 3)
    weights: Tensor  # (N, Q, M, K)


def tent(coordinates: Tensor, length: int) -> Tensor:
    """Linear interpolation's weight for each place on an axis: (...) -> (..., length)."""
    places = torch.arange(length, device=coordinates.device)
    return (1 - (coordinates[..., None] - places).abs()).relu()


def trilinear_sum(values: Tensor, samples: Samples, grouping: Grouping) -> Tensor:
    """sum_k A_k X(p_k) for each head: values (V, T, h, w, M, d/M) -> (N, Q, d).

    Trilinear interpolation with zero padding weighs a cell by a product of three tent functions.
    The volume is small, so the weights of all its cells are formed, and one matrix product serves
    every question about a video.
    """
    videos, *sides = values.shape[:4]
    points, weights = (grouping.by_video(part, videos) for part in samples)
    time, row, column = (tent(points[..., axis], side) for axis, side in enumerate(sides))
    plane = (row[..., None] * column[..., None, :]).flatten(-2)
    cells = ((time * weights[..., None]).transpose(-1, -2) @ plane).flatten(-2)
    return grouping.by_question(cells @ values.flatten(1, 3).transpose(1, 2)).flatten(2)


def match_cells(queries: Tensor, keys: Tensor, grouping: Grouping) -> Tensor:
    """Each query's dot product with every cell of its own video.

    Queries (N, Q, M, d/M) and keys (V, T, h, w, M, d/M) -> (N, Q, M, T, h, w).
    """
    products = grouping.by_video(queries, len(keys)) @ keys.flatten(1, 3).permute(0, 2, 3, 1)
    return grouping.by_question(products).unflatten(-1, keys.shape[1:4])
