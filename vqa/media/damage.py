"""Checks that a video file is whole. A decoder would hide most of this damage without a word."""

from pathlib import Path

import numpy as np

from vqa.common.errors import VideoError
from vqa.media.containers import COPY_AGAIN, Container, VideoStream, declared_duration, is_mp4
from vqa.media.packets import PacketList, usual_frame_interval

_DISK_BLOCK_BYTES = 512
_LONGER_THAN_GIF_PALETTE = 800  # A black palette is 768 zero bytes.
_GIF_END_MARK = b"\0;"
_TRANSPORT_PACKET_SIZES = (188, 192, 204)
_READ_BYTES = 4 * 2**20
# A video may end this much earlier than its header states: the larger of the two.
_SLACK_SECONDS = 0.5
_SLACK_SHARE = 0.05
_GAP_IN_FRAMES = 1.5  # A longer interval between two frames means that one is missing.
_PACKETS_INCOMPLETE = f"it is truncated or damaged: some packets are incomplete. {COPY_AGAIN}"
_FRAMES_ZEROED = f"part of it is zeroed, and frames are lost. {COPY_AGAIN}"


def check_file_structure(path: Path, format_name: str) -> None:
    """Refuse a damaged GIF or transport stream. These formats state no duration to check."""
    if format_name == "mpegts":
        file_size = path.stat().st_size
        if not any(file_size % size == 0 for size in _TRANSPORT_PACKET_SIZES):
            raise VideoError(f"it is truncated in the middle of a packet. {COPY_AGAIN}")
    if format_name == "gif":
        if _contains_zeros(path, _LONGER_THAN_GIF_PALETTE):
            raise VideoError(f"part of it is zeroed. {COPY_AGAIN}")
        if _GIF_END_MARK not in _last_bytes(path, 8):
            raise VideoError(f"it is truncated: the GIF's end mark is missing. {COPY_AGAIN}")


def count_listed_packets(container: Container, stream: VideoStream) -> int:
    """Return how many packets the index of an MP4 or AVI file lists, and 0 for other formats.

    Call this before reading the packets, because reading adds entries to an AVI's index.
    """
    if is_mp4(container):
        return stream.frames
    if container.format.name == "avi":
        return len([entry for entry in stream.index_entries if entry.size > 0])
    return 0


def check_not_truncated(
    container: Container, stream: VideoStream, packets: PacketList, duration: float
) -> None:
    """Refuse a video whose packets end well before the duration that its header states."""
    declared = declared_duration(container, stream)
    if declared is None:
        return
    if is_mp4(container) and 0 < stream.frames <= len(packets):
        return  # Every packet is there. A screen recording may hold its last frame for long.
    format_name = container.format.name
    # Matroska and ASF state only the end of the longest stream, which may be the sound.
    declared_for_video = format_name == "avi" or (stream.duration and format_name != "asf")
    actual = duration if declared_for_video else packets.file_end_seconds
    if declared - actual > max(_SLACK_SECONDS, _SLACK_SHARE * declared):
        raise VideoError(
            f"it is truncated: {actual:.1f} s of {declared:.1f} s remain. {COPY_AGAIN}"
        )


def check_no_packets_lost(
    path: Path, packets: PacketList, listed_count: int, demuxer_errors: list[str]
) -> None:
    """Refuse a file of which FFmpeg could not read a part, which may have been of any stream.

    `listed_count` is the number of packets in the file's index, and `demuxer_errors` are the
    errors that FFmpeg logged while it read them.
    """
    if not demuxer_errors:
        return
    ended_early = any("ended prematurely" in message for message in demuxer_errors)
    if ended_early or len(packets) < listed_count:
        raise VideoError(_PACKETS_INCOMPLETE)
    # Undamaged files cause errors too, so these count only together with a block of zeros.
    if _contains_zeros(path, _DISK_BLOCK_BYTES):
        raise VideoError(_FRAMES_ZEROED)


def check_no_frames_lost(
    path: Path, format_name: str, packets: PacketList, listed_count: int
) -> None:
    """Refuse a picture that has incomplete packets, or has lost some to a block of zeros."""
    if _has_incomplete_packet(format_name, packets):
        raise VideoError(_PACKETS_INCOMPLETE)
    # Undamaged files show these signs too, so they count only together with a block of zeros.
    fewer_than_listed = format_name == "avi" and len(packets) < listed_count
    may_have_lost_frames = fewer_than_listed or (
        "mpeg" in format_name and _has_gap_in_time(packets)
    )
    if may_have_lost_frames and _contains_zeros(path, _DISK_BLOCK_BYTES):
        raise VideoError(_FRAMES_ZEROED)


def _has_incomplete_packet(format_name: str, packets: PacketList) -> bool:
    """Return whether FFmpeg marked a packet as corrupt, other than at a join of two captures.

    A transport stream numbers its parts, and FFmpeg marks a packet just before each break in the
    numbers. At a join, what follows is a keyframe with a timestamp of another capture.
    """
    is_corrupt = packets.is_corrupt.copy()
    if format_name == "mpegts" and is_corrupt.any():
        steps = np.diff(packets.decoding_ticks)
        is_break = (steps <= 0) | (steps > _GAP_IN_FRAMES * np.median(steps))
        # Excuse the two packets before each join.
        for last_packet in np.flatnonzero(is_break & packets.is_keyframe[1:]):
            is_corrupt[max(0, last_packet - 1) : last_packet + 1] = False
    return bool(is_corrupt.any())


def _has_gap_in_time(packets: PacketList) -> bool:
    """Return whether two neighbouring frames are so far apart that one is missing between them."""
    ticks = packets.shown_ticks()
    return bool((np.diff(ticks) > _GAP_IN_FRAMES * usual_frame_interval(ticks)).any())


def _contains_zeros(path: Path, run_length: int) -> bool:
    """Return whether the file holds `run_length` zero bytes in a row, as unfinished copies do."""
    zeros = bytes(run_length)
    with path.open("rb") as file:
        while block := file.read(_READ_BYTES):
            if zeros in block:
                return True
    return False


def _last_bytes(path: Path, count: int) -> bytes:
    """Return the last `count` bytes of a file, or all of a shorter one."""
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - count))
        return file.read()
