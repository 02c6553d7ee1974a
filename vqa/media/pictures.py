"""Frames through PyAV, in order: upright, in RGB, and tone-mapped if they are HDR."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import Any

import av
import numpy as np

from vqa.common.errors import VideoError
from vqa.media.limits import NOT_TONE_MAPPED, TONE_MAPPED
from vqa.media.packets import Timeline, open_film
from vqa.media.sampling import Rules, bounded

# swscale's flags. Without the last, colours come out up to three levels too dark.
_BICUBIC, _AREA, _ACCURATE = 0x4, 0x20, 0x40000 | 0x2000
# `perceptual` would leave room for 10,000 nits, and darken ordinary colours by a third.
_TO_SDR = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"


def decoder_name(timeline: Timeline, how: Rules) -> str:
    return (TONE_MAPPED if how.tone_map else NOT_TONE_MAPPED) if timeline.hdr else "pyav"


@lru_cache(maxsize=4)
def _tone_mapper(width: int, height: int, layout: str, size: tuple[int, int], *colours: int) -> Any:
    """Its table of colours takes seconds to make, so it is kept for videos of the same kind."""
    graph = av.filter.Graph()
    source = graph.add_buffer(width=width, height=height, format=layout, time_base=Fraction(1))
    try:
        scale = graph.add("scale", f"{size[0]}:{size[1]}:flags=area+accurate_rnd:{_TO_SDR}")
    except (av.FFmpegError, ValueError):
        raise VideoError("it is HDR, which this FFmpeg cannot tone-map. Upgrade av.") from None
    graph.link_nodes(
        source, scale, graph.add("format", "rgb24"), graph.add("buffersink")
    ).configure()
    return graph


def _tone_mapped(frame: Any, size: tuple[int, int]) -> Any:
    colours = frame.color_trc, frame.color_primaries, frame.colorspace, frame.color_range
    graph = _tone_mapper(frame.width, frame.height, frame.format.name, size, *colours)
    graph.push(frame)
    return graph.pull()


def _upright(pixels: np.ndarray, frame: Any) -> np.ndarray:
    """Apply the display matrix: quarter turns, and the mirroring of front cameras."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return pixels
    a, b, _, c, d = np.frombuffer(bytes(side_data), np.int32)[:5].tolist()
    if abs(b) > abs(a):
        pixels, a, d = pixels.transpose(1, 0, 2), c, b
    return pixels[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]


def _frames(container: Any, stream: Any, timeline: Timeline, ticks: set[int]) -> Iterator[Any]:
    """Decode in order, leaving out packets that no wanted frame can depend on."""
    last_needed: dict[int, int] = {}
    groups = [] if timeline.groups is None else timeline.groups.tolist()
    for index, (tick, group) in enumerate(groups):
        if tick in ticks:
            last_needed[group] = index
    context = stream.codec_context
    skips = timeline.stamped and context.name == "h264"
    for index, packet in enumerate(p for p in container.demux(stream) if p.size):
        if groups and index > last_needed.get(groups[index][1], -1):
            continue
        if skips:
            context.skip_frame = "DEFAULT" if packet.pts in ticks else "NONREF"
        yield from context.decode(packet)
    yield from context.decode(None)


def pictures(
    container: Any, stream: Any, timeline: Timeline, wanted: np.ndarray, how: Rules
) -> Iterator[tuple[int, np.ndarray]]:
    """Each wanted frame that comes, with its row in the timeline."""
    stream.codec_context.thread_count = 1
    rows = dict(zip(timeline.ticks[wanted].tolist(), wanted.tolist(), strict=True))
    size, scaler = None, av.video.reformatter.VideoReformatter()
    for index, frame in enumerate(_frames(container, stream, timeline, set(rows))):
        if frame.is_corrupt:
            raise VideoError("a frame is damaged. Copy or download it again.")
        if not timeline.stamped and index >= len(timeline.ticks):
            break
        if (tick := frame.pts if timeline.stamped else int(timeline.ticks[index])) in rows:
            aspect = float(stream.sample_aspect_ratio or 1)
            size = size or bounded(frame.width * aspect, frame.height, how.max_side)
            if timeline.hdr and how.tone_map:
                rgb = _tone_mapped(frame, size)
            else:
                method = _AREA if size[1] < frame.height else _BICUBIC
                rgb = scaler.reformat(frame, *size, "rgb24", interpolation=method | _ACCURATE)
            yield rows[tick], _upright(rgb.to_ndarray(), frame).copy()


def rows_with_pictures(path: Path, timeline: Timeline) -> np.ndarray:
    """Some packets hold none: a cut before the first keyframe, or a "repeat" marker."""
    container, stream = open_film(path)
    with container:
        stamps = [frame.pts for frame in container.decode(stream)]
    ticks = np.array(stamps) if timeline.stamped else timeline.ticks[: len(stamps)]
    if (shown := np.isin(timeline.ticks, ticks)).sum() < 0.5 * len(shown):
        raise VideoError(
            f"only {shown.sum()} of its {len(shown)} frames decode. Copy or download it again."
        )
    return np.flatnonzero(shown)
