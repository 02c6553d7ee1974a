"""Reading the list of a video's packets, without decoding them."""

from dataclasses import dataclass
from typing import NamedTuple

import av
import numpy as np

from vqa.common.errors import VideoError
from vqa.media.clock import StreamTimes
from vqa.media.containers import COPY_AGAIN, Container, VideoStream, has_keyframe_index, main_sound

# By codec, the number of zero bytes in a row that show damage. H.264 and HEVC escape runs of
# zeros, so in them even a short run does.
_DAMAGING_ZERO_RUN = {"h264": 32, "hevc": 32, "mpeg4": 256, "vp8": 512, "vp9": 512, "av1": 512}


class _Packet(NamedTuple):
    tick: int
    length: int
    is_keyframe: bool
    is_discarded: bool
    has_pts: bool
    is_corrupt: bool
    decoding_tick: int


@dataclass(frozen=True)
class PacketList:
    """A video stream's packets, in decoding order. A tick is one unit of the stream's time base."""

    ticks: np.ndarray  # each packet's timestamp
    lengths: np.ndarray  # for how many ticks each is shown; 0 if the file does not say
    is_keyframe: np.ndarray
    is_discarded: np.ndarray  # An edit list hides such a packet's frame.
    all_have_pts: bool  # Every packet carries the time at which it is shown.
    is_corrupt: np.ndarray
    decoding_ticks: np.ndarray  # when each is decoded
    sound: StreamTimes  # of the audible packets of the main sound stream
    file_end_seconds: float  # when the last packet of any stream ends, sound included

    def __len__(self) -> int:
        return len(self.ticks)

    def shown_ticks(self) -> np.ndarray:
        """Return the timestamps of the visible frames, in the order in which they are shown."""
        return np.sort(self.ticks[~self.is_discarded])

    def keyframe_indices(self) -> np.ndarray:
        """Return, for each packet, the index of the latest keyframe at or before it."""
        return np.maximum.accumulate(np.where(self.is_keyframe, np.arange(len(self)), 0))


def read_packets(container: Container, stream: VideoStream, *, check_picture: bool) -> PacketList:
    """List the stream's packets. Raise a `VideoError` if none is visible.

    With `check_picture`, a packet that is partly zeroed is an error too.
    """
    codec = stream.codec_context.codec.canonical_name if check_picture else ""
    may_be_padded = codec == "mpeg4" or _is_byte_stream(container)
    packets: list[_Packet] = []
    file_end_seconds = 0.0
    sound_stream = main_sound(container)
    sound_extents = []
    for packet in container.demux():
        if not packet.size:
            continue
        tick = packet.dts if packet.pts is None else packet.pts
        length = packet.duration or 0
        if tick is not None:
            # Every stream counts towards the file's end. A tick is a unit of its time base.
            tick_seconds = float(packet.time_base)
            end_seconds = (tick + length) * tick_seconds
            file_end_seconds = max(file_end_seconds, end_seconds)
            if packet.stream is sound_stream and is_audible(packet):
                sound_extents.append((tick * tick_seconds, end_seconds, len(packets)))
        if packet.stream.index != stream.index:
            continue
        if check_picture and _has_zeroed_part(bytes(packet), codec, may_be_padded):
            raise VideoError(f"part of it is zeroed, near byte {packet.pos}. {COPY_AGAIN}")
        packets.append(_describe_packet(packet, packets))
    if all(packet.is_discarded for packet in packets):
        raise VideoError(f"it holds no frames: it is truncated or damaged. {COPY_AGAIN}")

    columns = np.array(packets, np.int64).T
    ticks, lengths, is_keyframe, is_discarded, have_pts, is_corrupt, decoding_ticks = columns
    sound_starts, sound_ends, sound_positions = np.reshape(sound_extents, (-1, 3)).T
    return PacketList(
        ticks=ticks,
        lengths=lengths,
        is_keyframe=is_keyframe.astype(bool),
        is_discarded=is_discarded.astype(bool),
        all_have_pts=bool(have_pts.all()),
        is_corrupt=is_corrupt.astype(bool),
        decoding_ticks=decoding_ticks,
        sound=StreamTimes(
            sound_starts, sound_ends, decoded_at=sound_starts, positions=sound_positions
        ),
        file_end_seconds=file_end_seconds,
    )


def is_audible(packet: av.Packet) -> bool:
    """Return whether a packet of sound has a timestamp, and is not hidden by an edit list."""
    return not packet.is_discard and (packet.pts is not None or packet.dts is not None)


def usual_frame_interval(shown_ticks: np.ndarray) -> float:
    """Return the median number of ticks from one frame to the next, or 0 for a single frame."""
    if len(shown_ticks) < 2:
        return 0
    return float(np.median(np.diff(shown_ticks)))


def _is_byte_stream(container: Container) -> bool:
    """Return whether the format separates packets by start codes, and not by stored lengths."""
    return not (has_keyframe_index(container) or container.format.name.startswith("flv"))


def _describe_packet(packet: av.Packet, earlier: list[_Packet]) -> _Packet:
    """Return what is kept of a video packet. Timestamps that it lacks follow from earlier ones."""
    tick = packet.dts if packet.pts is None else packet.pts
    if tick is None:  # A raw stream has no timestamps.
        tick = _tick_after_last(earlier)
    decoding_tick = packet.dts
    if decoding_tick is None:
        decoding_tick = earlier[-1].decoding_tick if earlier else tick
    return _Packet(
        tick=tick,
        length=packet.duration or 0,
        is_keyframe=packet.is_keyframe,
        is_discarded=packet.is_discard,
        has_pts=packet.pts is not None,
        is_corrupt=packet.is_corrupt,
        decoding_tick=decoding_tick,
    )


def _tick_after_last(packets: list[_Packet]) -> int:
    """Return the timestamp at which the last of the packets ends, or 0 if there are none."""
    if not packets:
        return 0
    return packets[-1].tick + max(1, packets[-1].length)


def _has_zeroed_part(payload: bytes, codec: str, may_be_padded: bool) -> bool:
    """Return whether a packet holds a longer run of zero bytes than its codec ever writes."""
    if codec not in _DAMAGING_ZERO_RUN:
        return False
    if may_be_padded:
        # Zeros at the end are padding, unless the packet holds nothing else.
        payload = payload.rstrip(b"\0") or payload
    return bytes(_DAMAGING_ZERO_RUN[codec]) in payload
