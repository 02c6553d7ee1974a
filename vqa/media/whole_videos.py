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
from vqa.media.frame_buffer import FrameBuffer
from vqa.media.sampling import (
    DecodeSettings,
    FrameSelection,
    SampledFrames,
    Sampling,
    select_frames,
    shrink_to_fit,
)
from vqa.media.timeline import Timeline, read_timeline

# decord's colours and memory use are right for ordinary 8-bit footage up to this size.
_DECORD_CODECS = ("h264", "hevc", "mpeg4")
_DECORD_MAX_PIXELS = 1920 * 1088


def decode_whole_video(
    path: Path, samplings: Sequence[Sampling], settings: DecodeSettings
) -> SampledFrames:
    """Sample a video file or a folder of pictures evenly, for several samplings at once."""
    if path.is_dir():
        folder = FrameFolder(path, settings)
        return folder.sample(0, folder.duration, samplings)

    timeline = read_timeline(path)
    selection = select_frames(timeline.seconds, 0, timeline.duration, samplings)
    sampled = None
    if _decord_is_reliable(path, timeline, settings.max_side):
        try_decoding = _try_like_decord if selection.clips else _try_decord
        sampled = try_decoding(path, timeline, selection)
    if sampled is None:
        sampled = _try_pyav(path, timeline, selection, settings.max_side)
    if sampled is None:
        sampled = _sample_decodable_frames(path, timeline, samplings, settings.max_side)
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


def _try_like_decord(
    path: Path, timeline: Timeline, selection: FrameSelection
) -> SampledFrames | None:
    """Decode frames and clips with PyAV, to decord's pixels. Return None if decord would fail.

    decord would hold all the frames of the clips at full size. But a video's plain frames must not
    depend on whether clips were asked for with them.
    """
    first_frame = selection._replace(frame_indices=np.array([0]))
    if _try_decord(path, timeline, first_frame) is None:
        return None
    return _try_pyav(path, timeline, selection, max_side=None, like_decord=True)


def _try_pyav(
    path: Path,
    timeline: Timeline,
    selection: FrameSelection,
    max_side: int | None,
    *,
    like_decord: bool = False,
) -> SampledFrames | None:
    """Decode the selected frames with PyAV. Return None if one of them gives no picture."""
    buffer = FrameBuffer([selection], timeline.seconds)
    for index, picture in pictures.decode_pictures(
        path, timeline, buffer.needed_frames(), max_side, like_decord=like_decord
    ):
        buffer.add(index, picture)
    return buffer.take(selection, library="pyav")


def _sample_decodable_frames(
    path: Path, timeline: Timeline, samplings: Sequence[Sampling], max_side: int | None
) -> SampledFrames:
    """Sample only among the frames that give a picture. This is slow, as it decodes them all."""
    decodable = pictures.find_decodable_frames(path, timeline)
    seconds = timeline.seconds[decodable]
    # Frames at the start that give no picture are left out, unless sound plays before them.
    start = 0 if timeline.seconds[0] > 0 else seconds[0]
    selection = select_frames(seconds, start, timeline.duration, samplings).among(decodable)
    # Without its groups of packets, the decoder skips none of them.
    without_skipping = replace(timeline, packet_groups=None)
    sampled = _try_pyav(path, without_skipping, selection, max_side)
    if sampled is None:
        raise VideoError(pictures.FRAMES_DO_NOT_MATCH_INDEX)
    return sampled
