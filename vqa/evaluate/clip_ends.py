"""Finding how long videos are from their features, for the floors of the evidence metrics."""

import numpy as np

from vqa.common.console import working
from vqa.stores.features.tables import Table
from vqa.tasks.resampling import even_step_edges, spans_time
from vqa.tasks.video_reader import VideoReader


def _timestamps(videos: VideoReader, clip: str) -> np.ndarray:
    if videos.view.frames_set:
        return videos.frames(clip).seconds
    return videos(clip).seconds if videos.view.joined_sets else np.empty(0)


def find_clip_ends(table: Table, videos: VideoReader | None) -> dict[str, float]:
    """Return the time at which each clip ends, where the gold evidence needs it and lacks it.

    A clip that has an end of its own is left out, and so is one whose features have no times.
    """
    if videos is None or "gold_evidence" not in table.columns:
        return {}
    clips = set()
    for row, record in enumerate(table):
        gold = table.gold_evidence(row)
        if gold and gold.video_seconds is None and record.end is None:
            clips.add(record.clip)
    ends = {}
    with working("Reading the videos' lengths"):
        for clip in clips:
            seconds = np.unique(_timestamps(videos, clip))
            if spans_time(seconds):
                _, end = even_step_edges(seconds, count=1)
                ends[clip] = round(float(end), 3)
    return ends
