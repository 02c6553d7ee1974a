"""Decoding the subtitles that a video file holds as a stream of text."""

from pathlib import Path

import av
from av.subtitles.stream import SubtitleStream
from av.subtitles.subtitle import AssSubtitle

from vqa.common.errors import VideoError
from vqa.media.containers import COPY_AGAIN, Container, is_marked_default, open_video
from vqa.media.timeline import Timeline
from vqa.media.tracks import Cue

_FIELDS_BEFORE_TEXT = 8  # in a line of FFmpeg's ASS: its order, layer, style, margins and so on


def decode_cues(path: Path, timeline: Timeline) -> list[Cue] | None:
    """Return the cues of a file's main stream of text subtitles, or None if it has none."""
    container, _ = open_video(path)
    with container:
        stream = _main_text_stream(container)
        if stream is None:
            return None
        cues = []
        for packet in container.demux(stream):
            if not packet.size or packet.pts is None:
                continue
            start = float(packet.pts * stream.time_base) + timeline.clock_offset
            end = start + float((packet.duration or 0) * stream.time_base)
            cues += [Cue(start, end, markup) for markup in _decode_markup(packet)]
    return sorted(cues, key=lambda cue: cue.start)


def _main_text_stream(container: Container) -> SubtitleStream | None:
    """Return the default stream of text subtitles, or else the first.

    A forced stream is passed over, as it has only the lines that are in a foreign language.
    """
    streams = [
        stream
        for stream in container.streams.subtitles
        if stream.codec_context is not None
        and stream.codec_context.codec.text_sub
        and not stream.disposition & av.stream.Disposition.forced
    ]
    return next(filter(is_marked_default, streams), streams[0]) if streams else None


def _decode_markup(packet: av.Packet) -> list[str]:
    """Return the text of each subtitle in a packet. MP4 has empty packets between subtitles."""
    try:
        subtitles = packet.decode()
    except av.FFmpegError as error:
        raise VideoError(
            f"its subtitle stream is damaged ({error.strerror}). {COPY_AGAIN}"
        ) from None
    lines = [
        part.ass.decode(errors="replace") for part in subtitles if isinstance(part, AssSubtitle)
    ]
    markups = [line.split(",", _FIELDS_BEFORE_TEXT)[-1] for line in lines]
    return [markup for markup in markups if markup.strip()]
