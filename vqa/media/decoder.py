"""The decoder process: frames by timestamp, upright and in RGB. It never imports torch.

Run as a module, it answers one JSON request a line with a JSON line and the raw pixels for each
span, and then a line without a span.
"""

import importlib.util
import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np

from vqa.common.errors import VideoError
from vqa.media.folders import FrameFolder
from vqa.media.packets import Timeline, open_film, scan
from vqa.media.pictures import decoder_name, pictures, rows_with_pictures
from vqa.media.sampling import Decoded, Rules, bounded, choose
from vqa.media.spans import decode_spans

# decord's colours and memory use are right for ordinary 8-bit footage up to this size.
_DECORD_CODECS = ("h264", "hevc", "mpeg4")
_DECORD_PIXELS = 1920 * 1088


def _with_pyav(
    path: Path, timeline: Timeline, wanted: np.ndarray, how: Rules
) -> list[np.ndarray | None]:
    """The wanted frames, with None for any that never came."""
    container, stream = open_film(path)
    with container:
        found = dict(pictures(container, stream, timeline, wanted, how))
    return list(map(found.get, wanted.tolist()))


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
            or size != bounded(*size, max_side)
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


def _from_file(path: Path, counts: Sequence[int], how: Rules) -> Decoded:
    timeline = scan(path)
    wanted, picks = choose(timeline.seconds, 0, timeline.duration, counts)
    if not timeline.hdr and _decord_is_right(path, timeline, how.max_side):
        pixels = _with_decord(path, timeline, wanted)
        if pixels is not None:
            return Decoded(pixels, timeline.seconds[wanted].tolist(), picks, "decord")
    found = _with_pyav(path, timeline, wanted, how)
    if any(frame is None for frame in found):
        rows = rows_with_pictures(path, timeline)
        chosen, picks = choose(
            timeline.seconds[rows], timeline.seconds[rows[0]], timeline.duration, counts
        )
        wanted = rows[chosen]
        found = _with_pyav(path, replace(timeline, groups=None), wanted, how)
    frames = [frame for frame in found if frame is not None]
    if len(frames) < len(wanted):
        raise VideoError("its frames do not match its index. Convert it to H.264.")
    return Decoded(
        np.stack(frames), timeline.seconds[wanted].tolist(), picks, decoder_name(timeline, how)
    )


def decode(path: Path, counts: Sequence[int], how: Rules) -> Decoded:
    """The whole video, once for several frame counts."""
    if not path.is_dir():
        return _from_file(path, counts, how)
    folder = FrameFolder(path, how)
    return folder.decode(*choose(folder.seconds, 0, folder.duration, counts))


def _replies(
    path: Path, counts: Sequence[int], spans: list[Any] | None, how: Rules
) -> Iterator[tuple[int, Decoded | str]]:
    """For each span, by its number, its frames or why it has none."""
    try:
        if spans is None:
            yield 0, decode(path, counts, how)
        else:
            yield from decode_spans(path, counts, spans, how)
    except av.FFmpegError as error:
        raise VideoError(f"it is damaged ({error.strerror}). Copy or download it again.") from None
    except OSError as error:
        raise VideoError(f"it cannot be read ({error.strerror}).") from None


def serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the libraries print must not land among the pixels.
    signal.signal(signal.SIGINT, signal.SIG_IGN)

    def send(reply: dict[str, Any], pixels: np.ndarray | None = None) -> None:
        signal.setitimer(signal.ITIMER_REAL, 0)  # The time that our reader takes is not ours.
        replies.write(json.dumps(reply).encode() + b"\n")
        if pixels is not None:
            replies.write(np.ascontiguousarray(pixels).data)
        replies.flush()

    for line in sys.stdin:
        request = json.loads(line)
        # The default action of SIGALRM ends even a decoder that hangs holding the GIL, and even
        # after its parent has died.
        signal.setitimer(signal.ITIMER_REAL, deadline := request["deadline"])
        try:
            asked = Path(request["path"]), request["counts"], request["spans"]
            for span, found in _replies(*asked, Rules(**request["rules"])):
                if isinstance(found, str):
                    send({"span": span, "refused": found})
                else:
                    send(vars(found) | {"span": span, "pixels": found.pixels.shape}, found.pixels)
                signal.setitimer(signal.ITIMER_REAL, deadline)
            send({})
        except Exception as error:
            known = isinstance(error, VideoError)
            send({"error": str(error) if known else f"the decoder failed ({error!r})."})


if __name__ == "__main__":
    serve()
