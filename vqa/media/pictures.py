"""Decoding chosen frames with PyAV: upright, in RGB, opaque, and tone-mapped if they are HDR."""

from collections.abc import Iterator
from fractions import Fraction
from functools import lru_cache
from itertools import chain
from pathlib import Path

import av
import numpy as np

from vqa.common.errors import VideoError
from vqa.media import transparency
from vqa.media.containers import COPY_AGAIN, Container, VideoStream, open_video
from vqa.media.frame_buffer import Picture
from vqa.media.sampling import shrink_to_fit
from vqa.media.timeline import Timeline

FRAMES_DO_NOT_MATCH_INDEX = "its frames do not match its index. Convert it to H.264."

# Flags of FFmpeg's scaler. Without the accurate ones, colours are up to three levels too dark.
_BICUBIC = 0x4
_AREA = 0x20
_ACCURATE = 0x40000 | 0x2000
# The intent `perceptual` would leave room for 10,000 nits, and darken ordinary colours by a third.
_TO_SDR = "out_transfer=bt709:out_primaries=bt709:intent=relative_colorimetric"


def decode_pictures(
    path: Path,
    timeline: Timeline,
    frame_indices: np.ndarray,
    max_side: int | None,
    *,
    like_decord: bool = False,
) -> Iterator[tuple[int, Picture]]:
    """Yield the index and the picture of each requested frame, in the order shown.

    A frame for which the decoder gives no picture is left out. With `like_decord`, colours are
    converted as decord converts them, which gives the very same pixels.
    """
    ticks = timeline.ticks[frame_indices].tolist()
    index_by_tick = dict(zip(ticks, frame_indices.tolist(), strict=True))
    scaler = av.video.reformatter.VideoReformatter()
    size = None
    container, stream = open_video(path)
    with container:
        for tick, frame in _frames_with_ticks(container, stream, timeline, set(ticks)):
            if tick not in index_by_tick:
                continue
            if size is None:  # The first frame sets the size, which may change within a video.
                pixel_aspect = float(stream.sample_aspect_ratio or 1)
                size = shrink_to_fit(frame.width * pixel_aspect, frame.height, max_side)
            over_white = None
            if timeline.hdr:
                rgb = _tone_map(frame, size)
            elif like_decord:
                rgb = scaler.reformat(frame, *size, "rgb24", interpolation=_BICUBIC)
            else:
                over_white = transparency.frame_over_white(frame, stream)
                rgb = _convert_to_rgb(over_white or frame, size, scaler)
            pixels = _turn_upright(rgb.to_ndarray(), frame).copy()
            yield index_by_tick[tick], Picture(pixels, was_transparent=over_white is not None)


def find_decodable_frames(path: Path, timeline: Timeline) -> np.ndarray:
    """Decode the whole video, and return the indices of the frames that give a picture.

    Some packets give none: those before the first keyframe, and markers that repeat a frame.
    """
    container, stream = open_video(path)
    with container:
        codec = stream.codec_context
        # The final None makes the decoder give up the frames that it still holds.
        packets = chain(_packets_without_jumps(container, stream, timeline), [None])
        decoded_ticks = np.array(
            [frame.pts for packet in packets for frame in codec.decode(packet)]
        )
    # Where the frames' own timestamps cannot be trusted, frames are identified by their order.
    if not timeline.frames_carry_ticks:
        decoded_ticks = timeline.ticks[: len(decoded_ticks)]
    decodable = np.flatnonzero(np.isin(timeline.ticks, decoded_ticks))
    if len(decodable) < len(timeline.ticks) / 2:
        raise VideoError(
            f"only {len(decodable)} of its {len(timeline.ticks)} frames decode. {COPY_AGAIN}"
        )
    return decodable


def _frames_with_ticks(
    container: Container, stream: VideoStream, timeline: Timeline, wanted_ticks: set[int]
) -> Iterator[tuple[int, av.VideoFrame]]:
    """Yield each decoded frame with its timestamp in the timeline, and refuse a damaged frame.

    Frames whose timestamps are not in `wanted_ticks` may be skipped.
    """
    frames = _decode_needed_packets(container, stream, timeline, wanted_ticks)
    for position, frame in enumerate(frames):
        if frame.is_corrupt:
            raise VideoError(f"a frame is damaged. {COPY_AGAIN}")
        # Where a frame's own timestamp cannot be trusted, it is identified by its position.
        if timeline.frames_carry_ticks:
            yield frame.pts, frame
        elif position < len(timeline.ticks):
            yield int(timeline.ticks[position]), frame
        else:
            return


def _decode_needed_packets(
    container: Container, stream: VideoStream, timeline: Timeline, wanted_ticks: set[int]
) -> Iterator[av.VideoFrame]:
    """Decode the stream in order, skipping packets that no wanted frame can depend on."""
    codec = transparency.open_decoder(stream)
    codec.thread_count = 1
    needed = None
    if timeline.packet_groups is not None:
        needed = _mark_needed_packets(timeline.packet_groups, wanted_ticks)
    can_skip_unreferenced = timeline.frames_carry_ticks and codec.name == "h264"
    for position, packet in enumerate(_packets_without_jumps(container, stream, timeline)):
        if needed is not None and not needed[position]:
            continue
        # NONREF skips an unwanted frame, unless other frames are predicted from it.
        if can_skip_unreferenced:
            codec.skip_frame = "DEFAULT" if packet.pts in wanted_ticks else "NONREF"
        yield from codec.decode(packet)
    yield from codec.decode(None)  # Flushes the frames that the decoder still holds.


def _packets_without_jumps(
    container: Container, stream: VideoStream, timeline: Timeline
) -> Iterator[av.Packet]:
    """Yield the stream's packets, with the timestamps that their frames have in the timeline."""
    packets = (packet for packet in container.demux(stream) if packet.size)
    for position, packet in enumerate(packets):
        # The shifts undo jumps in the file's clock, as between joined captures.
        if timeline.tick_shifts is not None and packet.pts is not None:
            packet.pts += int(timeline.tick_shifts[position])
        yield packet


def _mark_needed_packets(packet_groups: np.ndarray, wanted_ticks: set[int]) -> np.ndarray:
    """Return a mask of the packets from each wanted frame's keyframe up to that frame.

    `packet_groups` has a row for each packet: its timestamp, and the index of its keyframe.
    """
    ticks, keyframe_indices = packet_groups.T
    needed = np.zeros(len(ticks), bool)
    for position in np.flatnonzero(np.isin(ticks, list(wanted_ticks))):
        needed[keyframe_indices[position] : position + 1] = True
    return needed


def _convert_to_rgb(
    frame: av.VideoFrame, size: tuple[int, int], scaler: av.video.reformatter.VideoReformatter
) -> av.VideoFrame:
    """Convert an SDR frame to 8-bit RGB of the given width and height."""
    width, height = size
    method = _AREA if height < frame.height else _BICUBIC
    return scaler.reformat(frame, width, height, "rgb24", interpolation=method | _ACCURATE)


def _tone_map(frame: av.VideoFrame, size: tuple[int, int]) -> av.VideoFrame:
    """Convert an HDR frame to 8-bit SDR RGB of the given width and height."""
    colour_space = frame.color_trc, frame.color_primaries, frame.colorspace, frame.color_range
    graph = _tone_mapping_graph(frame.width, frame.height, frame.format.name, size, colour_space)
    graph.push(frame)
    return graph.pull()


@lru_cache(maxsize=4)
def _tone_mapping_graph(
    width: int,
    height: int,
    pixel_format: str,
    output_size: tuple[int, int],
    colour_space: tuple[int, ...],
) -> av.filter.Graph:
    """Build the FFmpeg filter graph that turns HDR frames into SDR RGB.

    Graphs are cached because their colour table takes seconds to compute. The table depends on
    `colour_space`, which is an argument only so that it is part of the cache's key.
    """
    output_width, output_height = output_size
    graph = av.filter.Graph()
    source = graph.add_buffer(
        width=width, height=height, format=pixel_format, time_base=Fraction(1)
    )
    scale_options = f"{output_width}:{output_height}:flags=area+accurate_rnd:{_TO_SDR}"
    try:
        scale = graph.add("scale", scale_options)
    except (av.FFmpegError, ValueError):
        raise VideoError("it is HDR, which this FFmpeg cannot tone-map. Upgrade av.") from None
    graph.link_nodes(source, scale, graph.add("format", "rgb24"), graph.add("buffersink"))
    graph.configure()
    return graph


def _turn_upright(pixels: np.ndarray, frame: av.VideoFrame) -> np.ndarray:
    """Apply the frame's display matrix: quarter turns, and the mirroring of front cameras."""
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return pixels
    matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3).tolist()
    turned_sideways = abs(matrix[0][1]) > abs(matrix[0][0])
    if turned_sideways:
        pixels = pixels.transpose(1, 0, 2)
        horizontal_scale, vertical_scale = matrix[1][0], matrix[0][1]
    else:
        horizontal_scale, vertical_scale = matrix[0][0], matrix[1][1]
    if vertical_scale < 0:
        pixels = pixels[::-1]
    if horizontal_scale < 0:
        pixels = pixels[:, ::-1]
    return pixels
