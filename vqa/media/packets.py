"""What a video file's packet list says: when its frames are shown, and whether it is whole."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
import numpy as np

from vqa.common.errors import VideoError

MAX_PIXELS = 8192 * 4352
MAX_SECONDS = 6 * 3600

# H.264 and HEVC escape runs of zeros, so a short one inside a packet is damage. In the other
# entropy-coded formats only a long one is.
_ZERO_RUNS = {"h264": 32, "hevc": 32, "mpeg4": 256, "vp8": 512, "vp9": 512, "av1": 512}
_INDEXED = ("mov,", "matroska,")
_HDR_TRANSFERS = 16, 18  # PQ and HLG, as H.273 numbers them
_REMEDY = "Copy or download it again."


@dataclass(frozen=True)
class Timeline:
    ticks: np.ndarray  # the timestamp of each frame, in the order shown
    seconds: np.ndarray  # the same, from 0
    duration: float
    stamped: bool  # decoded frames carry these timestamps; otherwise they must be counted
    seekable: bool  # decord's random access returns the frame asked for
    groups: np.ndarray | None  # per packet, (its tick, its keyframe), if groups decode alone
    size: tuple[int, int]
    hdr: bool


def open_film(path: Path) -> tuple[Any, Any]:
    """The container and its film, which is not its cover art."""
    if path.stat().st_size == 0:
        raise VideoError(f"the file is empty. {_REMEDY}")
    try:
        # A file that is really a playlist must not make FFmpeg open a connection.
        container = av.open(str(path.absolute()), options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        raise VideoError(
            f"it is truncated, damaged or not a video ({error.strerror}). {_REMEDY}"
        ) from None
    flags = av.stream.Disposition
    films = [s for s in container.streams.video if not s.disposition & flags.attached_pic]
    if not films:
        kind = "audio only" if container.streams.audio else "no video stream"
        container.close()
        raise VideoError(f"it holds {kind}. Remove it from the folder.")
    return container, max(films, key=lambda stream: bool(stream.disposition & flags.default))


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise VideoError(f"{width}x{height} is past the limit of 8192x4352 pixels. Scale it down.")


def _check_length(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise VideoError(
            f"{seconds / 3600:.1f} hours is past the limit of {MAX_SECONDS // 3600}. Cut it up."
        )


def _declared_seconds(container: Any, stream: Any) -> float | None:
    if container.format.name == "avi" and stream.frames:
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return container.duration / av.time_base if container.duration else None


def _zeroed(payload: bytes, codec: str, annex_b: bool) -> bool:
    if codec not in _ZERO_RUNS:
        return False
    # Byte streams and MPEG-4 may pad a packet's end with zeros.
    body = payload.rstrip(b"\0") if annex_b or codec == "mpeg4" else payload
    return bytes(_ZERO_RUNS[codec]) in (body or payload)


def _has_hole(path: Path, length: int = 512) -> bool:
    """Whether the file holds a disk block of zeros, as an unfinished copy does."""
    with path.open("rb") as file:
        return any(bytes(length) in block for block in iter(lambda: file.read(1 << 22), b""))


def _check_framing(path: Path, layout: str) -> None:
    """GIFs and transport streams declare no length, so only their framing shows a cut."""
    size = path.stat().st_size
    if layout == "mpegts" and all(size % packet for packet in (188, 192, 204)):
        raise VideoError(f"it is truncated in the middle of a packet. {_REMEDY}")
    if layout == "gif":
        if _has_hole(path, 800):  # Longer than a black palette.
            raise VideoError(f"part of it is zeroed. {_REMEDY}")
        with path.open("rb") as file:
            file.seek(max(0, size - 8))
            if b"\0;" not in file.read():
                raise VideoError(f"it is truncated: the GIF's end mark is missing. {_REMEDY}")


def scan(path: Path) -> Timeline:
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    with av.logging.Capture() as log:
        container, stream = open_film(path)
        with container:
            try:
                return _scan(path, container, stream, log)
            except av.FFmpegError as error:
                raise VideoError(f"it is damaged ({error.strerror}). {_REMEDY}") from None


def _scan(path: Path, container: Any, stream: Any, log: list[Any]) -> Timeline:
    context, layout = stream.codec_context, container.format.name
    if context is None:
        raise VideoError("FFmpeg has no decoder for it. Convert it to H.264.")
    check_size(context.width, context.height)
    declared = _declared_seconds(container, stream)
    _check_length(declared or 0)
    _check_framing(path, layout)
    codec, tick = context.codec.canonical_name, float(stream.time_base)
    annex_b = not layout.startswith((*_INDEXED, "flv"))
    indexed = sum(entry.size > 0 for entry in stream.index_entries) if layout == "avi" else 0

    rows: list[Any] = []  # timestamp, duration, is a keyframe, is discarded, has a pts
    file_end, corrupt = 0.0, False
    for packet in container.demux():
        stamp = packet.dts if packet.pts is None else packet.pts
        if not packet.size:
            continue
        if stamp is not None:
            file_end = max(file_end, float((stamp + (packet.duration or 0)) * packet.time_base))
        if packet.stream.index != stream.index:
            continue
        if _zeroed(bytes(packet), codec, annex_b):
            raise VideoError(f"part of it is zeroed, near byte {packet.pos}. {_REMEDY}")
        corrupt |= packet.is_corrupt
        if stamp is None:  # A raw stream: frames follow one another.
            stamp = rows[-1][0] + max(1, rows[-1][1]) if rows else 0
        known = packet.pts is not None
        rows.append((stamp, packet.duration or 0, packet.is_keyframe, packet.is_discard, known))
    if not rows or all(row[3] for row in rows):
        raise VideoError(f"it holds no frames: it is truncated or damaged. {_REMEDY}")

    stamps, lengths, keys, discarded, known = np.array(rows, np.int64).T
    ticks = np.sort(stamps[discarded == 0])
    steps = np.diff(ticks)
    usual = float(np.median(steps)) if len(steps) else 0
    last = lengths[stamps.argmax()] or usual
    duration = float(ticks[-1] - ticks[0] + last) * tick
    _check_length(duration)

    # Matroska and ASF declare only the longest stream's end, which may be the sound's.
    reached = duration if (stream.duration and layout != "asf") or layout == "avi" else file_end
    short = declared is not None and declared - reached > max(0.5, 0.05 * declared)
    lost = len(rows) < (stream.frames if layout.startswith("mov,") else indexed)
    complaints = [line for level, name, line in log if name == layout and level <= av.logging.ERROR]
    # A screen recording may end early by holding its last frame; then every packet is there.
    counted = layout.startswith("mov,") and 0 < stream.frames <= len(rows)
    if short and not counted:
        raise VideoError(f"it is truncated: {reached:.1f} s of {declared:.1f} s remain. {_REMEDY}")
    if corrupt or (lost and complaints) or any("ended prematurely" in c for c in complaints):
        raise VideoError(f"it is truncated or damaged: some packets are incomplete. {_REMEDY}")
    gap = len(steps) > 0 and steps.max() > 1.5 * usual and not layout.startswith("mov,")
    if (complaints or (layout == "avi" and lost) or (gap and "mpeg" in layout)) and _has_hole(path):
        raise VideoError(f"part of it is zeroed, and frames are lost. {_REMEDY}")

    group = np.maximum.accumulate(np.where(keys == 1, np.arange(len(keys)), 0))
    reordered_avi = layout == "avi" and context.has_b_frames
    stamped = bool(known.all() and not reordered_avi and (steps > 0).all())
    closed = stamped and bool(keys[0] and (stamps >= stamps[group]).all())
    seekable = (
        closed
        and layout.startswith(_INDEXED)
        and not discarded.any()
        and declared is not None
        and stream.frames in (0, len(rows))
    )
    return Timeline(
        ticks,
        (ticks - ticks[0]) * tick,
        duration,
        stamped,
        seekable,
        np.stack([stamps, group], 1) if closed and layout.startswith(_INDEXED) else None,
        (context.width, context.height),
        context.color_trc in _HDR_TRANSFERS,
    )
