"""When each frame of a video file is shown, and how its frames can be reached."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from vqa.common.errors import VideoError
from vqa.media import containers, damage
from vqa.media.containers import Container, VideoStream
from vqa.media.packets import PacketList, read_packets, usual_frame_interval

_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as H.273 numbers them


class LogEntry(NamedTuple):
    """One line of FFmpeg's log."""

    level: int
    component: str
    message: str


@dataclass(frozen=True)
class Timeline:
    ticks: np.ndarray  # the timestamp of each frame, in the order shown
    seconds: np.ndarray  # the same in seconds, starting at 0
    duration: float
    frames_carry_ticks: bool  # If not, decoded frames must be counted to know which is which.
    seekable: bool  # decord's random access returns the frame that is asked for.
    # For each packet, its tick and its keyframe's index. None unless every group of pictures can
    # be decoded without the others.
    packet_groups: np.ndarray | None
    size: tuple[int, int]  # width and height
    hdr: bool


def read_timeline(path: Path) -> Timeline:
    """Read a file's timeline from its packets. Raise a `VideoError` if the file is damaged."""
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    with av.logging.Capture() as log:
        container, stream = containers.open_video(path)
        with container:
            try:
                return _read_and_check_packets(path, container, stream, log)
            except av.FFmpegError as error:
                raise VideoError(
                    f"it is damaged ({error.strerror}). {containers.COPY_AGAIN}"
                ) from None


def _read_and_check_packets(
    path: Path, container: Container, stream: VideoStream, log: list[tuple[int, str, str]]
) -> Timeline:
    """Build the timeline of an open file, and check the file for damage and against the limits.

    FFmpeg appends its messages to `log` while the packets are read.
    """
    format_name = container.format.name
    if stream.codec_context is None:
        raise VideoError("FFmpeg has no decoder for it. Convert it to H.264.")
    containers.check_frame_size(stream.codec_context.width, stream.codec_context.height)
    containers.check_duration(containers.declared_duration(container, stream) or 0)
    damage.check_file_structure(path, format_name)

    listed_count = damage.count_listed_packets(container, stream)
    packets = read_packets(container, stream)
    timeline = _build_timeline(container, stream, packets)

    containers.check_duration(timeline.duration)
    damage.check_not_truncated(container, stream, packets, timeline.duration)
    demuxer_errors = [
        entry.message
        for entry in map(LogEntry._make, log)
        if entry.component == format_name and entry.level <= av.logging.ERROR
    ]
    damage.check_no_packets_lost(path, format_name, packets, listed_count, demuxer_errors)
    return timeline


def _build_timeline(container: Container, stream: VideoStream, packets: PacketList) -> Timeline:
    """Work out from the packets when each frame is shown, and whether frames can be skipped."""
    codec = stream.codec_context
    ticks = packets.shown_ticks()
    tick_seconds = float(stream.time_base)
    last_frame_length = packets.lengths[packets.ticks.argmax()] or usual_frame_interval(ticks)

    # An AVI stamps its packets in decoding order, which B-frames make differ from the order shown.
    reordered_avi = container.format.name == "avi" and codec.has_b_frames
    ticks_are_distinct = bool((np.diff(ticks) > 0).all())
    frames_carry_ticks = packets.all_have_pts and ticks_are_distinct and not reordered_avi

    packet_groups = None
    seekable = False
    if (
        frames_carry_ticks
        and containers.has_keyframe_index(container)
        and _has_closed_gops(packets)
    ):
        packet_groups = np.stack([packets.ticks, packets.keyframe_indices()], 1)
        seekable = _header_matches_packets(container, stream, packets)

    return Timeline(
        ticks=ticks,
        seconds=(ticks - ticks[0]) * tick_seconds,
        duration=float(ticks[-1] - ticks[0] + last_frame_length) * tick_seconds,
        frames_carry_ticks=frames_carry_ticks,
        seekable=seekable,
        packet_groups=packet_groups,
        size=(codec.width, codec.height),
        hdr=codec.color_trc in _HDR_TRANSFERS,
    )


def _has_closed_gops(packets: PacketList) -> bool:
    """Return whether every group of pictures (GOP) can be decoded without the one before it.

    That is so if the video starts with a keyframe, and no frame is shown before its keyframe.
    """
    keyframe_ticks = packets.ticks[packets.keyframe_indices()]
    return bool(packets.is_keyframe[0] and (packets.ticks >= keyframe_ticks).all())


def _header_matches_packets(container: Container, stream: VideoStream, packets: PacketList) -> bool:
    """Return whether the header has a duration and no wrong frame count, and hides no frame."""
    return (
        containers.declared_duration(container, stream) is not None
        and stream.frames in (0, len(packets))
        and not packets.is_discarded.any()
    )
