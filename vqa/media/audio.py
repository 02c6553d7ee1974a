"""Decoding a video's sound to mono samples, placed by their timestamps on the frames' clock."""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from vqa.common.errors import VideoError
from vqa.media.containers import COPY_AGAIN, Container, main_sound, open_video
from vqa.media.packets import is_audible
from vqa.media.timeline import Timeline

# Timestamps are rounded, so sound that starts this near the end of the last is joined to it.
_JITTER_SECONDS = 0.03
# A recording is often cut within a packet. So this many at each end of it need not decode.
_PACKETS_AT_A_CUT = 2
_SHORTEST_ZEROED_PACKET = 16  # in bytes


class AudioBlock(NamedTuple):
    first_sample: int  # its position in the whole video, whose time 0 is sample 0
    samples: np.ndarray  # (samples,) float32


class _TimedFrame(NamedTuple):
    frame: av.AudioFrame
    start: float | None  # on the frames' clock; None if it only follows the frame before


def decode_audio(path: Path, timeline: Timeline, sample_rate: int) -> Iterator[AudioBlock]:
    """Yield the sound of a file in blocks of about a second, with its channels averaged.

    No block covers a gap in the sound. Raise a `VideoError` if the sound is damaged.
    """
    container, _ = open_video(path)
    with container:
        stretch = None
        for frame, start in _decode_frames(container, timeline.sound_offsets):
            if stretch is None:
                stretch = _Stretch(frame, start or 0.0, sample_rate)
            elif not stretch.continues_with(frame, start):
                yield from stretch.resample(None)
                stretch = _Stretch(frame, stretch.end if start is None else start, sample_rate)
            yield from stretch.resample(frame)
        if stretch is None:
            raise _damaged("none of it decodes")
        yield from stretch.resample(None)


class _Stretch:
    """Resamples a stretch of sound that has no gap, and one sample rate and layout."""

    def __init__(self, first_frame: av.AudioFrame, start: float, sample_rate: int) -> None:
        self.end = start  # of the frames so far, in seconds
        self._input_format = _format_of(first_frame)
        self._next_sample = round(start * sample_rate)
        # The layout is kept, because FFmpeg cannot mix down channels that have no names.
        self._resampler = av.AudioResampler("flt", rate=sample_rate, frame_size=sample_rate)

    def continues_with(self, frame: av.AudioFrame, start: float | None) -> bool:
        follows_directly = start is None or abs(start - self.end) <= _JITTER_SECONDS
        return follows_directly and _format_of(frame) == self._input_format

    def resample(self, frame: av.AudioFrame | None) -> Iterator[AudioBlock]:
        """Add a frame, and yield the blocks that are complete. None ends the stretch."""
        if frame is not None:
            self.end += frame.samples / frame.sample_rate
        for resampled in self._resampler.resample(frame):
            by_channel = resampled.to_ndarray().reshape(resampled.samples, -1)
            samples = by_channel.mean(axis=1)
            if not np.isfinite(samples).all():
                raise _damaged("some samples are not numbers")
            yield AudioBlock(self._next_sample, samples)
            self._next_sample += len(samples)


def _format_of(frame: av.AudioFrame) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.sample_rate


def _decode_frames(container: Container, offsets: np.ndarray) -> Iterator[_TimedFrame]:
    """Decode the main sound stream. `offsets` move each audible packet to the frames' clock."""
    stream = main_sound(container)
    if stream is None or stream.codec_context is None:
        raise VideoError("FFmpeg has no decoder for its sound track. Convert the sound to AAC.")
    if np.isnan(offsets).any():
        raise VideoError("its sound track is timed by another clock than its picture. Convert it.")
    codec = stream.codec_context
    codec.options = {"err_detect": "crccheck+explode"}  # FFmpeg would otherwise conceal damage.
    tick_seconds = float(stream.time_base)
    is_at_cut = _mark_packets_at_cuts(offsets)
    audible_count = 0
    packets = (packet for packet in container.demux(stream) if packet.size)
    for packet in chain(packets, [None]):  # The final None flushes the decoder.
        number = min(audible_count, len(offsets) - 1)
        if packet is not None and is_audible(packet):
            audible_count += 1
        try:
            frames = _decode_packet(codec, packet)
        except VideoError:
            if is_at_cut[number]:
                continue
            raise
        for frame in frames:
            start = None if frame.pts is None else frame.pts * tick_seconds + offsets[number]
            yield _TimedFrame(frame, start)


def _mark_packets_at_cuts(offsets: np.ndarray) -> np.ndarray:
    """Return a mask of the packets at either end of the sound, or of a capture joined into it."""
    joins = np.flatnonzero(np.diff(offsets)) + 1
    is_at_cut = np.ones(len(offsets), bool)
    for first, stop in pairwise([0, *joins.tolist(), len(offsets)]):
        is_at_cut[first + _PACKETS_AT_A_CUT : max(first, stop - _PACKETS_AT_A_CUT)] = False
    return is_at_cut


def _decode_packet(codec: av.AudioCodecContext, packet: av.Packet | None) -> list[av.AudioFrame]:
    """Decode one packet of sound, and raise a `VideoError` if it is damaged."""
    if packet is not None and packet.is_corrupt:
        raise _damaged(f"a packet is incomplete, near byte {packet.pos}")
    if packet is not None and _is_zeroed(packet, codec.name):
        raise _damaged(f"part of it is zeroed, near byte {packet.pos}")
    try:
        return codec.decode(packet)
    except av.FFmpegError as error:
        raise _damaged(error.strerror) from None


def _is_zeroed(packet: av.Packet, codec_name: str) -> bool:
    """Return whether a packet holds only zeros, which are silence only in uncompressed sound."""
    if "pcm" in codec_name or packet.size < _SHORTEST_ZEROED_PACKET:
        return False
    return bytes(packet) == bytes(packet.size)


def _damaged(fault: str) -> VideoError:
    return VideoError(f"its sound track is damaged ({fault}). {COPY_AGAIN}")
