"""When each frame of a video file is shown, and how its frames can be reached."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from vqa.common.errors import VideoError
from vqa.media import containers, damage
from vqa.media.clock import Clock, StreamTimes, read_clock
from vqa.media.containers import Container, VideoStream
from vqa.media.packets import PacketList, read_packets, usual_frame_interval
from vqa.media.reading_rules import PLAYER_CLOCK, TONE_MAPPING, ReadingRule

_HDR_TRANSFERS = (16, 18)  # PQ and HLG, as H.273 numbers them


class LogEntry(NamedTuple):
    """One line of FFmpeg's log."""

    level: int
    component: str
    message: str


@dataclass(frozen=True)
class Timeline:
    ticks: np.ndarray  # the timestamp of each frame, in the order shown, with any jumps undone
    seconds: np.ndarray  # the time at which a player shows each frame
    duration: float  # as a player shows it, which may be the sound's
    picture_duration: float  # from the first frame to the end of the last
    # For each packet, the ticks to add to its timestamp. None unless the file's clock jumps.
    tick_shifts: np.ndarray | None
    frames_carry_ticks: bool  # If not, decoded frames must be counted to know which is which.
    seekable: bool  # decord's random access returns the frame that is asked for.
    # For each packet, its tick and its keyframe's index. None unless every group of pictures can
    # be decoded without the others.
    packet_groups: np.ndarray | None
    size: tuple[int, int]  # width and height
    hdr: bool
    clock_offset: float  # what to add to a timestamp in seconds, before any jump, to get its time
    sound_offsets: np.ndarray  # the same for each audible packet of the sound, through any jumps

    def rules_until(self, end: float) -> list[ReadingRule]:
        """Return the decoding rules that change a clip that ends at `end` seconds.

        They are HDR tone mapping, and timing frames as a player does, which matters if the picture
        starts late, jumps in time or ends before the clip does.
        """
        rules = [TONE_MAPPING] if self.hdr else []
        frames_have_moved = self.seconds[0] > 0 or self.tick_shifts is not None
        if frames_have_moved or end > self.picture_duration:
            rules.append(PLAYER_CLOCK)
        return rules


def read_timeline(path: Path, *, check_picture: bool = True) -> Timeline:
    """Read a file's timeline from its packets. Raise a `VideoError` if the file is damaged.

    Without `check_picture`, damage that concerns only the frames is let through.
    """
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    with av.logging.Capture() as log:
        container, stream = containers.open_video(path)
        with container:
            try:
                return _read_and_check_packets(path, container, stream, log, check_picture)
            except av.FFmpegError as error:
                raise VideoError(
                    f"it is damaged ({error.strerror}). {containers.COPY_AGAIN}"
                ) from None


def _read_and_check_packets(
    path: Path,
    container: Container,
    stream: VideoStream,
    log: list[tuple[int, str, str]],
    check_picture: bool,
) -> Timeline:
    """Build the timeline of an open file, and check the file for damage and against the limits.

    FFmpeg appends its messages to `log` while the packets are read.
    """
    format_name = container.format.name
    if stream.codec_context is None:
        raise VideoError("FFmpeg has no decoder for it. Convert it to H.264.")
    if check_picture:
        containers.check_frame_size(stream.codec_context.width, stream.codec_context.height)
    containers.check_duration(containers.declared_duration(container, stream) or 0)
    damage.check_file_structure(path, format_name)

    listed_count = damage.count_listed_packets(container, stream)
    packets = read_packets(container, stream, check_picture=check_picture)
    timeline = _build_timeline(container, stream, packets)

    containers.check_duration(timeline.duration)
    damage.check_not_truncated(container, stream, packets, timeline.picture_duration)
    demuxer_errors = [
        entry.message
        for entry in map(LogEntry._make, log)
        if entry.component == format_name and entry.level <= av.logging.ERROR
    ]
    damage.check_no_packets_lost(path, packets, listed_count, demuxer_errors)
    if check_picture:
        damage.check_no_frames_lost(path, format_name, packets, listed_count)
    return timeline


def _build_timeline(container: Container, stream: VideoStream, packets: PacketList) -> Timeline:
    """Work out from the packets when each frame is shown, and whether frames can be skipped.

    A tick is one unit of the stream's time base, in which its timestamps are given.
    """
    codec = stream.codec_context
    tick_seconds = float(stream.time_base)
    clock = read_clock(
        _picture_times(packets, tick_seconds),
        packets.sound,
        may_jump=containers.clock_may_jump(container),
    )
    tick_shifts = _shifts_that_undo_jumps(clock, tick_seconds)
    if tick_shifts is not None:
        packets = replace(packets, ticks=packets.ticks + tick_shifts)
    ticks = packets.shown_ticks()
    last_frame_length = packets.lengths[packets.ticks.argmax()] or usual_frame_interval(ticks)
    picture_duration = float(ticks[-1] - ticks[0] + last_frame_length) * tick_seconds

    # An AVI stamps its packets in decoding order, which B-frames make differ from the order shown.
    reordered_avi = container.format.name == "avi" and codec.has_b_frames
    ticks_are_distinct = bool((np.diff(ticks) > 0).all())
    frames_carry_ticks = packets.all_have_pts and ticks_are_distinct and not reordered_avi

    # Skipping packets and seeking are safe only if each keyframe starts an independent group.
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
        seconds=clock.sound_before + (ticks - ticks[0]) * tick_seconds,
        duration=picture_duration + clock.sound_before + clock.sound_after,
        picture_duration=picture_duration,
        tick_shifts=tick_shifts,
        frames_carry_ticks=frames_carry_ticks,
        seekable=seekable,
        packet_groups=packet_groups,
        size=(codec.width, codec.height),
        hdr=codec.color_trc in _HDR_TRANSFERS,
        clock_offset=float(clock.offsets[0]),
        sound_offsets=clock.sound_offsets,
    )


def _picture_times(packets: PacketList, tick_seconds: float) -> StreamTimes:
    """Return the times of the visible frames, in decoding order."""
    visible = ~packets.is_discarded
    ticks = packets.ticks[visible]
    lengths = packets.lengths[visible]
    lengths = np.where(lengths > 0, lengths, usual_frame_interval(np.unique(ticks)))
    return StreamTimes(
        starts=ticks * tick_seconds,
        ends=(ticks + lengths) * tick_seconds,
        decoded_at=packets.decoding_ticks[visible] * tick_seconds,
        positions=np.flatnonzero(visible),
    )


def _shifts_that_undo_jumps(clock: Clock, tick_seconds: float) -> np.ndarray | None:
    """Return what to add to each packet's timestamp, in ticks, to undo the jumps in time.

    The clock has an offset for each piece of the file between jumps. With one piece, return None.
    """
    if len(clock.offsets) == 1:
        return None
    shift_by_piece = np.round((clock.offsets - clock.offsets[0]) / tick_seconds).astype(np.int64)
    return shift_by_piece[clock.picture_pieces]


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
