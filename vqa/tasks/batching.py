"""Small steps that the tasks' batches share."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from vqa.stores.features.kinds import Objects
from vqa.stores.features.tables import Table

SAMPLED_VIDEOS, SAMPLED_ROWS = 256, 64


def sample_of_videos(table: Table, videos: Callable[[str], Any]) -> Iterator[Any]:
    names = sorted(table.clips.used())
    return map(videos, names[:: math.ceil(len(names) / SAMPLED_VIDEOS)])


def sample_of_features(table: Table, videos: Callable[[str], Any]) -> torch.Tensor:
    """Rows (n, C) of cells or objects, evenly from the table's videos."""
    rows = list[np.ndarray]()
    for stored in sample_of_videos(table, videos):
        real = stored.features[stored.valid] if isinstance(stored, Objects) else stored.features
        flat = real.reshape(-1, real.shape[-1])
        rows.append(flat[np.random.default_rng(len(rows)).permutation(len(flat))[:SAMPLED_ROWS]])
    return torch.from_numpy(np.concatenate(rows))


def pad(rows: list[list[int]], fill: int = 0) -> np.ndarray:
    padded = np.full((len(rows), max(map(len, rows))), fill, np.int64)
    for target, row in zip(padded, rows, strict=True):
        target[: len(row)] = row
    return padded
