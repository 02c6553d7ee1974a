"""Padding rows of ids, and sampling the training features to fit a model's input statistics."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from vqa.common.console import Progress
from vqa.common.process import is_first_process
from vqa.stores.features.kinds import Grids, Objects
from vqa.stores.features.tables import Table
from vqa.tasks.video_reader import VideoReader

MAX_SAMPLED_VIDEOS = 256
MAX_VECTORS_PER_VIDEO = 64


def pad(rows: list[list[int]], fill: int = 0) -> np.ndarray:
    """Stack rows of different lengths into one array, with `fill` after the shorter ones."""
    padded = np.full((len(rows), max(map(len, rows))), fill, np.int64)
    for padded_row, row in zip(padded, rows, strict=True):
        padded_row[: len(row)] = row
    return padded


def pooled_vectors(video: Grids | Objects) -> np.ndarray:
    """Return the backbone's pooled vector of each frame, for a video that is known to have them."""
    assert isinstance(video, Grids) and video.pooled is not None
    return video.pooled


def sample_feature_vectors(table: Table, videos: Callable[[str], Grids | Objects]) -> Tensor:
    """Return a repeatable random sample (n, C) of the cells or objects in the table's videos.

    Channels of sound are NaN where there is none, and `FeatureInput.fit` leaves those out.
    """

    def random_vectors(seed: int, clip: str) -> np.ndarray:
        """Pick up to `MAX_VECTORS_PER_VIDEO` of a clip's feature vectors at random."""
        video = videos(clip)
        features = video.features[video.valid] if isinstance(video, Objects) else video.features
        vectors = features.reshape(-1, features.shape[-1])
        order = np.random.default_rng(seed).permutation(len(vectors))
        return vectors[order[:MAX_VECTORS_PER_VIDEO]]

    return _collect_from_sampled_videos(table, random_vectors)


def sample_pooled_vectors(table: Table, videos: VideoReader) -> Tensor:
    """Return the pooled vectors (n, D) of all frames of a sample of the table's videos."""
    return _collect_from_sampled_videos(table, lambda _, clip: pooled_vectors(videos(clip))).float()


def _collect_from_sampled_videos(
    table: Table, read_vectors: Callable[[int, str], np.ndarray]
) -> Tensor:
    """Concatenate `read_vectors(index, clip)` over an evenly spaced sample of the videos."""
    all_clips = sorted(table.clips.values_in_use())
    clips = all_clips[:: math.ceil(len(all_clips) / MAX_SAMPLED_VIDEOS)]
    vectors = []
    quiet = not is_first_process()
    with Progress(
        "Measuring feature statistics", total=len(clips), unit="videos", quiet=quiet
    ) as progress:
        for index, clip in enumerate(clips):
            vectors.append(read_vectors(index, clip))
            progress.advance()
    return torch.from_numpy(np.concatenate(vectors))
