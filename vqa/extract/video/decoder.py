"""The decoder process: frames by timestamp, upright and in RGB. It never imports torch.

Run as a module, it answers one JSON request a line with a JSON line and the raw pixels.
"""

import importlib.util
import json
import os
import re
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import av
import numpy as np
from PIL import Image, ImageOps

from vqa.errors import VideoError
from vqa.extract.video.discover import frame_files
from vqa.extract.video.packets import Timeline, check_size, open_film, scan

# decord's colours and memory use are right for ordinary 8-bit footage up to this size.
_DECORD_CODECS = ("h264", "hevc", "mpeg4")
_DECORD_PIXELS = 1920 * 1088
# swscale's flags. Without the last, colours come out up to three levels too dark.
_BICUBIC, _AREA, _ACCURATE = 0x4, 0x20, 0x40000 | 0x2000


@dataclass(frozen=True)
class Decoded:
    pixels: np.ndarray  # (distinct frames, H, W, 3)
    seconds: list[float]
    picks: list[list[int]]  # for each count asked for, rows of `pixels`
    decoder: str


def midpoints(seconds: np.ndarray, duration: float, count: int) -> np.ndarray:
    """The frame on screen at the middle of each of `count` equal segments."""
    targets = (np.arange(count) + 0.5) * duration / count
    return np.searchsorted(seconds, targets + 1e-6, side="right") - 1


def _choose(
    seconds: np.ndarray, duration: float, counts: Sequence[int]
) -> tuple[np.ndarray, list[list[int]]]:
    chosen = [midpoints(seconds, duration, count) for count in counts]
    wanted = np.unique(np.concatenate(chosen))
    return wanted, [np.searchsorted(wanted, frames).tolist() for frames in chosen]


def _bounded(width: float, height: float, max_side: int | None) -> tuple[int, int]:
    scale = min(1.0, max_side / max(width, height)) if max_side else 1.0
    return max(1, round(width * scale)), max(1, round(height * scale))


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


def _with_pyav(
    path: Path, timeline: Timeline, wanted: np.ndarray, max_side: int | None
) -> list[np.ndarray | None]:
    """The wanted frames, with None for any that never came."""
    container, stream = open_film(path)
    with container:
        stream.codec_context.thread_count = 1
        slots = {int(tick): slot for slot, tick in enumerate(timeline.ticks[wanted])}
        found: list[np.ndarray | None] = [None] * len(wanted)
        size = None
        scaler = av.video.reformatter.VideoReformatter()
        for index, frame in enumerate(_frames(container, stream, timeline, set(slots))):
            if frame.is_corrupt:
                raise VideoError("a frame is damaged. Copy or download it again.")
            if not timeline.stamped and index >= len(timeline.ticks):
                break
            tick = frame.pts if timeline.stamped else int(timeline.ticks[index])
            if tick in slots:
                aspect = float(stream.sample_aspect_ratio or 1)
                size = size or _bounded(frame.width * aspect, frame.height, max_side)
                method = _AREA if size[1] < frame.height else _BICUBIC
                rgb = scaler.reformat(frame, *size, "rgb24", interpolation=method | _ACCURATE)
                found[slots[tick]] = _upright(rgb.to_ndarray(), frame).copy()
    return found


def _decord_is_right(path: Path, timeline: Timeline, max_side: int | None) -> bool:
    if not timeline.seekable or importlib.util.find_spec("decord") is None:
        return False
    container, stream = open_film(path)
    with container:
        context = stream.codec_context
        size = context.width, context.height
        if (
            len(container.streams.video) > 1
            or context.name not in _DECORD_CODECS
            or context.pix_fmt != "yuv420p"
            or float(stream.sample_aspect_ratio or 1) != 1
            or size[0] * size[1] > _DECORD_PIXELS
            or size != _bounded(*size, max_side)
            or size[0] % 8  # Its converter leaves the last columns unwritten otherwise.
            or size[1] % 2
        ):
            return False
        context.thread_count = 1
        first = next(container.decode(stream), None)
        return first is not None and first.side_data.get("DISPLAYMATRIX") is None


def _with_decord(path: Path, timeline: Timeline, wanted: np.ndarray) -> np.ndarray | None:
    import decord

    try:
        # An idle reader goes on decoding, so it is used once and dropped.
        reader = decord.VideoReader(str(path), num_threads=1, fault_tol=0)
        if len(reader) != len(timeline.ticks):
            return None
        return np.asarray(reader.get_batch(wanted.tolist()).asnumpy())
    except (decord.DECORDError, decord._ffi.base.DECORDLimitReachedError, RuntimeError):
        return None  # PyAV then decodes it, or says what is wrong.


def _from_file(path: Path, counts: Sequence[int], max_side: int | None) -> Decoded:
    timeline = scan(path)
    wanted, picks = _choose(timeline.seconds, timeline.duration, counts)
    if _decord_is_right(path, timeline, max_side):
        pixels = _with_decord(path, timeline, wanted)
        if pixels is not None:
            return Decoded(pixels, timeline.seconds[wanted].tolist(), picks, "decord")
    found = _with_pyav(path, timeline, wanted, max_side)
    if any(frame is None for frame in found):
        # Some packets hold no picture: a cut before the first keyframe, or a "repeat" marker.
        everything = replace(timeline, groups=None)
        shown = np.isin(timeline.ticks, _all_ticks(path, everything))
        if shown.sum() < 0.5 * len(shown):
            raise VideoError(
                f"only {shown.sum()} of its {len(shown)} frames decode. Copy or download it again."
            )
        rows = np.flatnonzero(shown)
        start = timeline.seconds[rows[0]]
        chosen, picks = _choose(timeline.seconds[rows] - start, timeline.duration - start, counts)
        wanted = rows[chosen]
        found = _with_pyav(path, everything, wanted, max_side)
    frames = [frame for frame in found if frame is not None]
    if len(frames) < len(wanted):
        raise VideoError("its frames do not match its index. Convert it to H.264.")
    return Decoded(np.stack(frames), timeline.seconds[wanted].tolist(), picks, "pyav")


def _all_ticks(path: Path, timeline: Timeline) -> np.ndarray:
    container, stream = open_film(path)
    with container:
        stamps = [frame.pts for frame in container.decode(stream)]
    return np.array(stamps) if timeline.stamped else timeline.ticks[: len(stamps)]


def _from_folder(path: Path, counts: Sequence[int], max_side: int | None, fps: float) -> Decoded:
    files = frame_files(path)
    if not files:
        raise VideoError("the folder holds no numbered frames.")
    numbers = np.array([int(re.findall(r"\d+", file.stem)[-1]) for file in files])
    steps = np.diff(numbers)
    if (steps == 0).any():
        raise VideoError(f"two frames have the number {numbers[steps.argmin()]}. Remove one.")
    # Frames may be numbered in tens; a missing one leaves a gap in time.
    seconds = (numbers - numbers[0]) / (steps.min() if len(steps) else 1) / fps
    wanted, picks = _choose(seconds, seconds[-1] + 1 / fps, counts)
    frames, size = [], None
    for file in (files[row] for row in wanted):
        try:
            with Image.open(file) as image:
                check_size(*image.size)
                picture = ImageOps.exif_transpose(image).convert("RGB")
        except (OSError, Image.DecompressionBombError) as error:
            raise VideoError(f"frame {file.name} is unreadable ({error}). Replace it.") from None
        size = size or _bounded(*picture.size, max_side)
        frames.append(np.asarray(picture.resize(size, Image.Resampling.BOX)))
    return Decoded(np.stack(frames), seconds[wanted].tolist(), picks, "pillow")


def decode(path: Path, counts: Sequence[int], max_side: int | None, folder_fps: float) -> Decoded:
    """Decode once for several frame counts. No frame's longer side exceeds `max_side`."""
    try:
        if path.is_dir():
            return _from_folder(path, counts, max_side, folder_fps)
        return _from_file(path, counts, max_side)
    except av.FFmpegError as error:
        raise VideoError(f"it is damaged ({error.strerror}). Copy or download it again.") from None
    except OSError as error:
        raise VideoError(f"it cannot be read ({error.strerror}).") from None


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the libraries print must not land among the pixels.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for line in sys.stdin:
        request = json.loads(line)
        # The default action of SIGALRM ends even a decoder that hangs holding the GIL, and even
        # after its parent has died.
        signal.setitimer(signal.ITIMER_REAL, request.pop("deadline"))
        try:
            decoded = decode(Path(request.pop("path")), **request)
            pixels = np.ascontiguousarray(decoded.pixels)
            reply = vars(decoded) | {"pixels": pixels.shape}
        except Exception as error:
            known = isinstance(error, VideoError)
            reply = {"error": str(error) if known else f"the decoder failed ({error!r})."}
            pixels = np.empty(0, np.uint8)
        signal.setitimer(signal.ITIMER_REAL, 0)
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.write(pixels.data)
        replies.flush()


if __name__ == "__main__":
    serve()
