"""The decoder process, which `vqa.media.frames` starts. It never imports torch.

It reads one JSON request a line. For each span of a request it writes a JSON line with the key
"span", followed by the raw pixels. A line without that key ends the reply, and may hold an "error".
"""

import json
import os
import signal
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import av
import numpy as np

from vqa.common.errors import VideoError
from vqa.datasets.records import Span
from vqa.media.containers import COPY_AGAIN
from vqa.media.sampling import DecodeSettings, EmptySpan, SampledFrames
from vqa.media.spans import decode_spans
from vqa.media.whole_videos import decode_whole_video


def serve() -> None:
    """Answer requests from standard input until the parent process closes it."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the libraries print goes to stderr, and not among the pixels.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    for line in sys.stdin:
        try:
            _answer_request(json.loads(line), replies)
        except VideoError as error:
            _send(replies, {"error": str(error)})
        except Exception as error:
            _send(replies, {"error": f"the decoder failed ({error!r})."})


def _answer_request(request: dict[str, Any], replies: BinaryIO) -> None:
    """Decode one video and send its frames. Each span may take up to the request's deadline.

    The request's "counts" are the numbers of frames to sample from each span.
    """
    path = Path(request["path"])
    settings = DecodeSettings(**request["settings"])
    _exit_after(request["deadline"])
    for index, sampled in _decode(path, request["counts"], request["spans"], settings):
        if isinstance(sampled, EmptySpan):
            _send(replies, {"span": index, "why_empty": sampled.reason})
        else:
            header = {
                "span": index,
                "shape": sampled.pixels.shape,
                "seconds": sampled.seconds,
                "rows_per_count": sampled.rows_per_count,
                "interval": sampled.interval,
                "decoder": sampled.decoder,
                "cut_short": sampled.cut_short,
            }
            _send(replies, header, sampled.pixels)
        _exit_after(request["deadline"])
    _send(replies, {})  # An empty header ends the reply.


def _decode(
    path: Path, counts: Sequence[int], spans: Sequence[Span] | None, settings: DecodeSettings
) -> Iterator[tuple[int, SampledFrames | EmptySpan]]:
    """Yield each time span's index with its frames, sampled once for each of the frame `counts`.

    Without spans, the whole video has index 0. Errors in reading the file become a VideoError.
    """
    try:
        if spans is None:
            yield 0, decode_whole_video(path, counts, settings)
        else:
            yield from decode_spans(path, counts, spans, settings)
    except av.FFmpegError as error:
        raise VideoError(f"it is damaged ({error.strerror}). {COPY_AGAIN}") from None
    except OSError as error:
        raise VideoError(f"it cannot be read ({error.strerror}).") from None


def _exit_after(seconds: float) -> None:
    """Have the kernel end this process in `seconds`, unless the timer is cancelled first.

    SIGALRM ends even a decoder that hangs while it holds the GIL, or whose parent has died.
    """
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _send(replies: BinaryIO, header: dict[str, Any], pixels: np.ndarray | None = None) -> None:
    """Write a JSON line to the parent process, followed by the raw pixels if there are any."""
    # Cancel the deadline, as waiting for the parent to read is not time spent decoding.
    signal.setitimer(signal.ITIMER_REAL, 0)
    replies.write(json.dumps(header).encode() + b"\n")
    if pixels is not None:
        replies.write(np.ascontiguousarray(pixels).data)
    replies.flush()


if __name__ == "__main__":
    serve()
