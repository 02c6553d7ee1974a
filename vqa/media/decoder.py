"""The decoder process, which `vqa.media.decoder_process` starts. It never imports torch.

It reads one JSON request a line, whose key "read" says what to read from a video. It answers with
some replies, each of which is a JSON line followed by the bytes of the arrays that the line lists.
The last reply, and no other, has the key "error", which is null if all went well.
"""

import json
import os
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import av

from vqa.common.errors import VideoError
from vqa.media.audio import decode_audio
from vqa.media.containers import COPY_AGAIN
from vqa.media.cues import decode_cues
from vqa.media.decoder_process import Reply
from vqa.media.sampling import ClipSampling, DecodeSettings, EmptySpan, SampledFrames
from vqa.media.spans import decode_spans
from vqa.media.timeline import read_timeline
from vqa.media.whole_videos import decode_whole_video


def serve() -> None:
    """Answer requests from standard input until the parent process closes it."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever the libraries print goes to stderr, and not among the pixels.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    for line in sys.stdin:
        error = _answer_request(json.loads(line), replies)
        _send(replies, Reply({"error": error}, []))


def _answer_request(request: dict[str, Any], replies: BinaryIO) -> str | None:
    """Send the replies to one request, each within its deadline. Return what went wrong, if any."""
    read = _READERS[request["read"]]
    try:
        _exit_after(request["deadline"])
        for reply in read(Path(request["path"]), request):
            _send(replies, reply)
            _exit_after(request["deadline"])
    except VideoError as error:
        return str(error)
    except av.FFmpegError as error:
        return f"it is damaged ({error.strerror}). {COPY_AGAIN}"
    except OSError as error:
        return f"it cannot be read ({error.strerror})."
    except Exception as error:
        return f"the decoder failed ({error!r})."
    return None


def _read_frames(path: Path, request: dict[str, Any]) -> Iterator[Reply]:
    """Yield a reply for each span. Without spans, the whole video has index 0."""
    settings = DecodeSettings(**request["settings"])
    samplings = [
        sampling if isinstance(sampling, int) else ClipSampling(*sampling)
        for sampling in request["samplings"]
    ]
    if request["spans"] is None:
        yield _describe_span(0, decode_whole_video(path, samplings, settings))
    else:
        for index, sampled in decode_spans(path, samplings, request["spans"], settings):
            yield _describe_span(index, sampled)


def _describe_span(index: int, sampled: SampledFrames | EmptySpan) -> Reply:
    if isinstance(sampled, EmptySpan):
        return Reply({"span": index, "why_empty": sampled.reason}, [])
    header = {
        "span": index,
        "seconds": sampled.seconds,
        "rows_per_count": sampled.rows_per_count,
        "clips": [
            {"rows": clips.rows.tolist(), "seconds": clips.seconds.tolist()}
            for clips in sampled.clips
        ],
        "interval": sampled.interval,
        "decoder": sampled.decoder,
        "cut_short": sampled.cut_short,
    }
    return Reply(header, [sampled.pixels, *(clips.distinct_pixels for clips in sampled.clips)])


def _read_duration(path: Path, request: dict[str, Any]) -> Iterator[Reply]:
    yield Reply({"duration": read_timeline(path, check_picture=False).duration}, [])


def _read_cues(path: Path, request: dict[str, Any]) -> Iterator[Reply]:
    yield Reply({"cues": decode_cues(path, read_timeline(path, check_picture=False))}, [])


def _read_audio(path: Path, request: dict[str, Any]) -> Iterator[Reply]:
    """Yield a reply that says whether there is sound, and then one for each block of samples."""
    timeline = read_timeline(path, check_picture=False)
    has_sound = len(timeline.sound_offsets) > 0
    yield Reply({"duration": timeline.duration, "has_sound": has_sound}, [])
    if has_sound:
        for block in decode_audio(path, timeline, request["sample_rate"]):
            yield Reply({"first_sample": block.first_sample}, [block.samples])


_READERS = {
    "frames": _read_frames,
    "duration": _read_duration,
    "cues": _read_cues,
    "audio": _read_audio,
}


def _exit_after(seconds: float) -> None:
    """Have the kernel end this process in `seconds`, unless the timer is cancelled first.

    SIGALRM ends even a decoder that hangs while it holds the GIL, or whose parent has died.
    """
    signal.setitimer(signal.ITIMER_REAL, seconds)


def _send(replies: BinaryIO, reply: Reply) -> None:
    """Write a JSON line to the parent process, followed by the bytes of the reply's arrays."""
    # Cancel the deadline, as waiting for the parent to read is not time spent decoding.
    signal.setitimer(signal.ITIMER_REAL, 0)
    layouts = [(array.shape, array.dtype.name) for array in reply.arrays]
    replies.write(json.dumps(reply.header | {"arrays": layouts}).encode() + b"\n")
    for array in reply.arrays:
        replies.write(array.ravel().data)
    replies.flush()


if __name__ == "__main__":
    serve()
