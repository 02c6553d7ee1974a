"""Sampling frames from a whole video: with decord where that is safe, and otherwise with PyAV."""

import importlib.util
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vqa.common.errors import VideoError
from vqa.media import pictures
from vqa.media.containers import open_video
from vqa.media.folders import FrameFolder
from vqa.media.sampling import (
    DecodeSettings,
    FrameSelection,
    SampledFrames,
    select_frames,
    shrink_to_fit,
)
from vqa.media.timeline import Timeline, read_timeline

# decord's colours and memory use are right for ordinary 8-bit footage up to this size.
_DECORD_CODECS = ("h264", "hevc", "mpeg4")
_DECORD_MAX_PIXELS = 1920 * 1088


def decode_whole_video(
    path: Path, counts: Sequence[int], settings: DecodeSettings
) -> SampledFrames:
    """Sample a video file or a folder of pictures evenly, for several frame counts at once."""
    if path.is_dir():
        folder = FrameFolder(path, settings)
        return folder.sample(0, folder.duration, counts)

    timeline = read_timeline(path)
    selection = select_frames(timeline.seconds, 0, timeline.duration, counts)
    sampled = None
    if _decord_is_reliable(path, timeline, settings.max_side):
        sampled = _try_decord(path, timeline, selection)
    if sampled is None:
        sampled = _try_pyav(path, timeline, selection, settings.max_side)
    if sampled is None:
        sampled = _sample_decodable_frames(path, timeline, counts, settings.max_side)
    # Note which decoding rules, such as tone mapping, changed these frames.
    return sampled.with_rules(timeline.rules_until(timeline.duration))


def _decord_is_reliable(path: Path, timeline: Timeline, max_side: int | None) -> bool:
    """Return whether decord, the faster decoder, is installed and reads this file correctly."""
    if timeline.hdr or not timeline.seekable or importlib.util.find_spec("decord") is None:
        return False
    container, stream = open_video(path)
    with container:
        codec = stream.codec_context
        width, height = codec.width, codec.height
        is_ordinary_footage = (
            len(container.streams.video) == 1
            and codec.name in _DECORD_CODECS
            and codec.pix_fmt == "yuv420p"
            and float(stream.sample_aspect_ratio or 1) == 1
            and width * height <= _DECORD_MAX_PIXELS
        )
        needs_shrinking = shrink_to_fit(width, height, max_side) != (width, height)
        # At other sizes, decord's colour converter leaves the last columns unwritten.
        size_is_aligned = width % 8 == 0 and height % 2 == 0
        if not is_ordinary_footage or needs_shrinking or not size_is_aligned:
            return False
        codec.thread_count = 1
        first_frame = next(container.decode(stream), None)
        if first_frame is None:
            return False
        is_rotated = first_frame.side_data.get("DISPLAYMATRIX") is not None
        return not is_rotated


def _try_decord(path: Path, timeline: Timeline, selection: FrameSelection) -> SampledFrames | None:
    """Decode the selected frames with decord. Return None if it fails or miscounts the frames."""
    import decord

    try:
        # An idle reader goes on decoding, so it is used once and dropped.
        reader = decord.VideoReader(str(path), num_threads=1, fault_tol=0)
        if len(reader) != len(timeline.ticks):
            return None
        pixels = np.asarray(reader.get_batch(selection.frame_indices.tolist()).asnumpy())
    except (decord.DECORDError, decord._ffi.base.DECORDLimitReachedError, RuntimeError):
        return None
    seconds = timeline.seconds[selection.frame_indices].tolist()
    return SampledFrames(
        pixels=pixels,
        seconds=seconds,
        rows_per_count=selection.rows_per_count,
        interval=selection.interval,
        library="decord",
    )


def _try_pyav(
    path: Path, timeline: Timeline, selection: FrameSelection, max_side: int | None
) -> SampledFrames | None:
    """Decode the selected frames with PyAV. Return None if one of them gives no picture."""
    decoded = dict(pictures.decode_pictures(path, timeline, selection.frame_indices, max_side))
    return pictures.stack_selection(decoded, selection, timeline)


def _sample_decodable_frames(
    path: Path, timeline: Timeline, counts: Sequence[int], max_side: int | None
) -> SampledFrames:
    """Sample only among the frames that give a picture. This is slow, as it decodes them all."""
    decodable = pictures.find_decodable_frames(path, timeline)
    seconds = timeline.seconds[decodable]
    # Frames at the start that give no picture are left out, unless sound plays before them.
    start = 0 if timeline.seconds[0] > 0 else seconds[0]
    among_decodable = select_frames(seconds, start, timeline.duration, counts)
    selection = among_decodable._replace(frame_indices=decodable[among_decodable.frame_indices])
    # Without its groups of packets, the decoder skips none of them.
    without_skipping = replace(timeline, packet_groups=None)
    sampled = _try_pyav(path, without_skipping, selection, max_side)
    if sampled is None:
        raise VideoError(pictures.FRAMES_DO_NOT_MATCH_INDEX)
    return sampled
