"""The clock that a player shows, and the mapping to it from the timestamps of a file's streams.

A file plays as one or more *pieces*, each straight after the last. A piece lasts from the start of
its picture or sound, whichever is earlier, to the end of whichever is later. There are several only
where an MPEG stream's timestamps jump, as they do between captures that were joined.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

# Encoders pad the sound, so it seldom starts or ends exactly with the picture. Up to this much is
# ignored, which keeps the clock of an ordinary video that of its picture alone.
SLACK_SECONDS = 0.25
MAX_GAP_SECONDS = 10  # As in FFmpeg, a longer gap in an MPEG stream is a jump and not a pause.


class StreamTimes(NamedTuple):
    """The timestamps of one stream's packets, in seconds and in the file's order."""

    starts: np.ndarray
    ends: np.ndarray
    decoded_at: np.ndarray  # Unlike `starts`, these rise steadily even if there are B-frames.
    positions: np.ndarray  # how many packets of the picture come before each in the file


class _Extent(NamedTuple):
    start: float
    end: float


@dataclass(frozen=True)
class Clock:
    """A packet is played at its timestamp plus the offset of its piece, whatever its stream."""

    offsets: np.ndarray  # for each piece, in seconds
    picture_pieces: np.ndarray  # for each packet of the picture, the number of its piece
    sound_offsets: np.ndarray  # for each packet of the sound; NaN if it has another clock
    sound_before: float  # for how many seconds the sound plays before the first frame
    sound_after: float  # and after the end of the last


def read_clock(picture: StreamTimes, sound: StreamTimes, *, may_jump: bool) -> Clock:
    """Work out when a player shows each packet of a file, from its picture's and sound's times.

    If the timestamps `may_jump`, as in joined captures, the file is cut into pieces at the jumps,
    and these are laid end to end from time 0. `sound` has no packets if the file is silent.
    """
    picture_pieces = np.zeros(len(picture.starts), int)
    sound_pieces = np.zeros(len(sound.starts), int)
    if may_jump:
        picture_pieces = _number_pieces(picture, sound)
        sound_pieces = _number_pieces(sound, picture)

    picture_extents = _extents_of_pieces(picture, picture_pieces)
    sound_extents = _extents_of_pieces(sound, sound_pieces)
    extents = picture_extents
    has_one_clock = False
    # Sound that does not jump with the picture has another clock, as another programme's does.
    if len(sound_extents) == len(picture_extents):
        pairs = list(zip(picture_extents, sound_extents, strict=True))
        has_one_clock = not may_jump or all(_are_near(*pair) for pair in pairs)
        if has_one_clock:
            extents = [_widen_to_sound(*pair) for pair in pairs]

    offsets = []
    elapsed = 0.0
    for extent in extents:
        offsets.append(elapsed - extent.start)
        elapsed += extent.end - extent.start

    offsets_of_sound_pieces = offsets
    if not has_one_clock:
        offsets_of_sound_pieces = []
        for number, sound_extent in enumerate(sound_extents):
            # It belongs to the piece of the picture that it is stored among, if their times agree.
            position = int(np.median(sound.positions[sound_pieces == number]))
            piece = picture_pieces[min(position, len(picture_pieces) - 1)]
            is_near = _are_near(picture_extents[piece], sound_extent)
            offsets_of_sound_pieces.append(offsets[piece] if is_near else np.nan)
    return Clock(
        offsets=np.array(offsets),
        picture_pieces=picture_pieces,
        sound_offsets=np.array(offsets_of_sound_pieces)[sound_pieces],
        sound_before=picture_extents[0].start - extents[0].start,
        sound_after=extents[-1].end - picture_extents[-1].end,
    )


def _number_pieces(stream: StreamTimes, other_stream: StreamTimes) -> np.ndarray:
    """Number each packet by how many jumps in the stream's timestamps come before it.

    A jump is a step back in time, or a long gap through which the other stream does not play on.
    """
    times = stream.decoded_at
    steps = np.diff(times, prepend=times[:1])
    is_jump = steps < -SLACK_SECONDS
    other_times = np.sort(other_stream.decoded_at)
    for index in np.flatnonzero(steps > MAX_GAP_SECONDS):
        gap = times[index - 1 : index + 1]
        # Find the longest pause of the other stream within this gap.
        first, last = np.searchsorted(other_times, gap)
        pauses = np.diff(other_times[first:last], prepend=gap[0], append=gap[1])
        is_jump[index] = pauses.max() > MAX_GAP_SECONDS
    return np.cumsum(is_jump)


def _extents_of_pieces(stream: StreamTimes, pieces: np.ndarray) -> list[_Extent]:
    """Return the first and the last time of each of a stream's pieces.

    A piece is a run of packets without a jump in time. `pieces` has each packet's piece number.
    """
    _, first_packets = np.unique(pieces, return_index=True)
    starts = np.minimum.reduceat(stream.starts, first_packets)
    ends = np.maximum.reduceat(stream.ends, first_packets)
    return list(map(_Extent, starts.tolist(), ends.tolist()))


def _are_near(picture: _Extent, sound: _Extent) -> bool:
    return max(picture.start - sound.end, sound.start - picture.end) <= MAX_GAP_SECONDS


def _widen_to_sound(picture: _Extent, sound: _Extent) -> _Extent:
    """Return the picture's extent, widened where the sound passes it by more than padding would."""
    start, end = picture
    if sound.start < start - SLACK_SECONDS:
        is_priming = -SLACK_SECONDS < sound.start < 0  # An encoder's lead-in is never played.
        start = 0.0 if is_priming else sound.start
    if sound.end > end + SLACK_SECONDS:
        end = sound.end
    return _Extent(start, end)
