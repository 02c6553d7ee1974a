"""Sampling many spans of one video in one pass, keeping only unfinished spans in memory.

A span is known by its index in the list of spans that was asked for.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from vqa.common.errors import VideoError
from vqa.datasets.records import Span
from vqa.media import pictures
from vqa.media.folders import FrameFolder
from vqa.media.frame_buffer import FrameBuffer
from vqa.media.sampling import (
    ClipSampling,
    DecodeSettings,
    EmptySpan,
    FittedSpan,
    FrameSelection,
    SampledFrames,
    Sampling,
    Size,
    fit_span,
    select_frames,
    shrink_to_fit,
)
from vqa.media.timeline import Timeline, read_timeline

MAX_BUFFERED_BYTES = 512 * 2**20  # for the frames of unfinished spans


def decode_spans(
    path: Path, samplings: Sequence[Sampling], spans: Sequence[Span], settings: DecodeSettings
) -> Iterator[tuple[int, SampledFrames | EmptySpan]]:
    """Yield each span's index with its frames, in any order.

    A span that goes a little past the video's end is cut there. One that starts after the end, or
    goes far past it, is an `EmptySpan`. Each span is sampled once for each of the `samplings`.
    """
    video = FrameFolder(path, settings) if path.is_dir() else read_timeline(path)
    intervals = {}
    for index, span in enumerate(spans):
        fitted = fit_span(span, video.duration)
        if isinstance(fitted, EmptySpan):
            yield index, fitted
        else:
            intervals[index] = fitted

    if isinstance(video, FrameFolder):
        samples = _sample_folder(video, intervals, samplings)
    else:
        samples = _sample_file(path, video, intervals, samplings, settings.max_side)
    for index, sampled in samples:
        yield index, replace(sampled, cut_short=intervals[index].cut_short)


def _sample_folder(
    folder: FrameFolder, intervals: Mapping[int, FittedSpan], samplings: Sequence[Sampling]
) -> Iterator[tuple[int, SampledFrames]]:
    """Yield each span's index with its frames, from a folder of pictures."""
    for index, interval in intervals.items():
        yield index, folder.sample(interval.start, interval.end, samplings)


def _sample_file(
    path: Path,
    timeline: Timeline,
    intervals: Mapping[int, FittedSpan],
    samplings: Sequence[Sampling],
    max_side: int | None,
) -> Iterator[tuple[int, SampledFrames]]:
    """Yield each span's index with its frames, from a video file.

    If a chosen frame gives no picture, its span is sampled again among the frames that do.
    """
    frame_size = shrink_to_fit(*timeline.size, max_side)
    bytes_per_span = sum(_count_bytes(sampling, frame_size) for sampling in samplings)
    max_open_spans = max(2, MAX_BUFFERED_BYTES // bytes_per_span)
    remaining = dict(intervals)

    def sample_remaining(
        timeline: Timeline, candidates: np.ndarray
    ) -> Iterator[tuple[int, SampledFrames]]:
        """Sample the remaining spans among the candidate frames, and tick off those that work."""
        selections = _select_for_spans(timeline, candidates, remaining, samplings)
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


def _count_bytes(sampling: Sampling, frame_size: Size) -> int:
    """Return the most bytes that the RGB frames of one sampling can take."""
    if isinstance(sampling, ClipSampling):
        frame_count = sampling.clip_count * sampling.frames_per_clip
        return 3 * sampling.width * sampling.height * frame_count
    width, height = frame_size
    return 3 * width * height * sampling


def _select_for_spans(
    timeline: Timeline,
    candidates: np.ndarray,
    intervals: Mapping[int, FittedSpan],
    samplings: Sequence[Sampling],
) -> dict[int, FrameSelection]:
    """Choose each span's frames from `candidates`, which are frame indices in the timeline.

    Each span is sampled evenly, once for each of the `samplings`.
    """
    seconds = timeline.seconds[candidates]
    return {
        index: select_frames(seconds, interval.start, interval.end, samplings).among(candidates)
        for index, interval in intervals.items()
    }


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
        heapq.heappush(self.open_span_ends, selection.all_frames()[-1])


def _split_into_passes(
    selections: Mapping[int, FrameSelection], max_open_spans: int
) -> list[dict[int, FrameSelection]]:
    """Group the spans so that at most `max_open_spans` of a group overlap at any frame.

    Each group is decoded in one pass over the video, which limits the frames held in memory.
    """
    first_frames = {index: selection.all_frames()[0] for index, selection in selections.items()}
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
    spans_by_last_frame = defaultdict(list)
    for index, selection in selections.items():
        spans_by_last_frame[selection.all_frames()[-1]].append(index)

    buffer = FrameBuffer(selections.values(), timeline.seconds)
    needed_frames = buffer.needed_frames()
    for frame_index, picture in pictures.decode_pictures(path, timeline, needed_frames, max_side):
        buffer.add(frame_index, picture)
        for index in spans_by_last_frame.pop(frame_index, []):
            sampled = buffer.take(selections[index], library="pyav")
            if sampled is not None:
                yield index, sampled
        if not spans_by_last_frame:
            return
