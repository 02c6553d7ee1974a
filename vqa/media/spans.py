"""Sampling many spans of one video in one pass, keeping only unfinished spans in memory.

A span is known by its index in the list of spans that was asked for.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from vqa.common.errors import VideoError
from vqa.datasets.records import Span
from vqa.media import pictures
from vqa.media.folders import FrameFolder
from vqa.media.sampling import (
    DecodeSettings,
    EmptySpan,
    FrameSelection,
    SampledFrames,
    select_frames,
    shrink_to_fit,
)
from vqa.media.timeline import Timeline, read_timeline

MAX_BUFFERED_BYTES = 512 * 2**20  # for the frames of unfinished spans
_END_TOLERANCE_SECONDS = 0.001
# Annotators overshoot a video's end a little. A span may do so by the larger of these two.
_MAX_OVERSHOOT_SECONDS = 5
_MAX_OVERSHOOT_SHARE = 0.1


class _Interval(NamedTuple):
    start: float
    end: float


def decode_spans(
    path: Path, counts: Sequence[int], spans: Sequence[Span], settings: DecodeSettings
) -> Iterator[tuple[int, SampledFrames | EmptySpan]]:
    """Yield each span's index with its frames, in any order.

    A span that goes a little past the video's end is cut there. One that starts after the end, or
    goes far past it, is an `EmptySpan`. Each span is sampled once for each of the frame `counts`.
    """
    video = FrameFolder(path, settings) if path.is_dir() else read_timeline(path)
    duration = video.duration
    intervals = {}
    for index, (start, end) in enumerate(spans):
        if reason := _why_outside_video(start, end, duration):
            yield index, EmptySpan(reason)
        else:
            intervals[index] = _Interval(start=start, end=min(end or duration, duration))

    if isinstance(video, FrameFolder):
        samples = _sample_folder(video, intervals, counts)
    else:
        samples = _sample_file(path, video, intervals, counts, settings.max_side)
    for index, sampled in samples:
        _, end = spans[index]
        cut_short = end is not None and end > duration + _END_TOLERANCE_SECONDS
        yield index, replace(sampled, cut_short=cut_short)


def _why_outside_video(start: float, end: float | None, duration: float) -> str | None:
    """Return why a span cannot be a part of a video of this duration, or None if it can."""
    if start >= duration:
        return f"its span starts at {start:g} s, and the video ends at {duration:.1f} s."
    max_overshoot = max(_MAX_OVERSHOOT_SECONDS, _MAX_OVERSHOOT_SHARE * duration)
    if end is not None and end > duration + max_overshoot:
        return (
            f"its span ends at {end:g} s, and the video ends at {duration:.1f} s. Give times in "
            "seconds, or no end for the rest of the video."
        )
    return None


def _sample_folder(
    folder: FrameFolder, intervals: Mapping[int, _Interval], counts: Sequence[int]
) -> Iterator[tuple[int, SampledFrames]]:
    """Yield each span's index with its frames, from a folder of pictures."""
    for index, interval in intervals.items():
        yield index, folder.sample(interval.start, interval.end, counts)


def _sample_file(
    path: Path,
    timeline: Timeline,
    intervals: Mapping[int, _Interval],
    counts: Sequence[int],
    max_side: int | None,
) -> Iterator[tuple[int, SampledFrames]]:
    """Yield each span's index with its frames, from a video file.

    If a chosen frame gives no picture, its span is sampled again among the frames that do.
    """
    width, height = shrink_to_fit(*timeline.size, max_side)
    bytes_per_span = 3 * width * height * sum(counts)  # RGB, for every sampled frame
    max_open_spans = max(2, MAX_BUFFERED_BYTES // bytes_per_span)
    remaining = dict(intervals)

    def sample_remaining(
        timeline: Timeline, candidates: np.ndarray
    ) -> Iterator[tuple[int, SampledFrames]]:
        """Sample the remaining spans among the candidate frames, and tick off those that work."""
        selections = _select_for_spans(timeline, candidates, remaining, counts)
        for pass_selections in _split_into_passes(selections, max_open_spans):
            for index, sampled in _decode_one_pass(path, timeline, pass_selections, max_side):
                interval = remaining.pop(index)
                # Note which decoding rules, such as tone mapping, changed these frames.
                yield index, sampled.with_rules(timeline.rules_until(interval.end))

    yield from sample_remaining(timeline, np.arange(len(timeline.ticks)))
    if remaining:
        # Without its groups of packets, the decoder skips none of them.
        without_skipping = replace(timeline, packet_groups=None)
        decodable = pictures.find_decodable_frames(path, timeline)
        yield from sample_remaining(without_skipping, decodable)
    if remaining:
        raise VideoError(pictures.FRAMES_DO_NOT_MATCH_INDEX)


def _select_for_spans(
    timeline: Timeline,
    candidates: np.ndarray,
    intervals: Mapping[int, _Interval],
    counts: Sequence[int],
) -> dict[int, FrameSelection]:
    """Choose each span's frames from `candidates`, which are frame indices in the timeline.

    Each span is sampled evenly, once for each of the frame `counts`.
    """
    seconds = timeline.seconds[candidates]
    selections = {}
    for index, interval in intervals.items():
        among_candidates = select_frames(seconds, interval.start, interval.end, counts)
        frame_indices = candidates[among_candidates.frame_indices]
        selections[index] = among_candidates._replace(frame_indices=frame_indices)
    return selections


@dataclass
class _Pass:
    """The spans that are decoded in one pass over the video."""

    selections: dict[int, FrameSelection] = field(default_factory=dict)
    open_span_ends: list[int] = field(default_factory=list)  # a heap of last frame indices

    def count_open_spans(self, frame_index: int) -> int:
        """Return how many spans are unfinished at a frame. Ask about frames in ascending order."""
        while self.open_span_ends and self.open_span_ends[0] < frame_index:
            heapq.heappop(self.open_span_ends)
        return len(self.open_span_ends)

    def add_span(self, index: int, selection: FrameSelection) -> None:
        self.selections[index] = selection
        heapq.heappush(self.open_span_ends, int(selection.frame_indices[-1]))


def _split_into_passes(
    selections: Mapping[int, FrameSelection], max_open_spans: int
) -> list[dict[int, FrameSelection]]:
    """Group the spans so that at most `max_open_spans` of a group overlap at any frame.

    Each group is decoded in one pass over the video, which limits the frames held in memory.
    """
    first_frames = {index: selection.frame_indices[0] for index, selection in selections.items()}
    passes: list[_Pass] = []
    for index in sorted(selections, key=lambda index: first_frames[index]):
        # Put the span in the first pass that has room for it, or else in a new one.
        for video_pass in passes:
            if video_pass.count_open_spans(first_frames[index]) < max_open_spans:
                break
        else:
            video_pass = _Pass()
            passes.append(video_pass)
        video_pass.add_span(index, selections[index])
    return [video_pass.selections for video_pass in passes]


def _decode_one_pass(
    path: Path, timeline: Timeline, selections: Mapping[int, FrameSelection], max_side: int | None
) -> Iterator[tuple[int, SampledFrames]]:
    """Go through the video once, and yield each span as soon as its last frame is decoded.

    A span is left out if one of its frames gives no picture.
    """
    uses_left: Counter[int] = Counter()  # by frame, the unfinished spans that need it
    spans_by_last_frame = defaultdict(list)
    for index, selection in selections.items():
        uses_left.update(selection.frame_indices.tolist())
        spans_by_last_frame[int(selection.frame_indices[-1])].append(index)

    buffered: dict[int, pictures.Picture] = {}
    needed_frames = np.array(list(uses_left))
    for frame_index, picture in pictures.decode_pictures(path, timeline, needed_frames, max_side):
        buffered[frame_index] = picture
        for index in spans_by_last_frame.pop(frame_index, []):
            sampled = pictures.stack_selection(buffered, selections[index], timeline)
            if sampled is not None:
                yield index, sampled
            # Free the frames that no unfinished span needs.
            uses_left.subtract(selections[index].frame_indices.tolist())
            buffered = {frame: kept for frame, kept in buffered.items() if uses_left[frame]}
        if not spans_by_last_frame:
            return
