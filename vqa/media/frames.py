"""Reading frames through a child process, so that a decoder's hang or crash costs one video."""

import io
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from vqa.common.errors import VideoError, VqaError
from vqa.datasets.records import Span
from vqa.media.sampling import DecodeSettings, EmptySpan

DEADLINE_SECONDS = 600.0
MAX_FRAMES = 512
DECODER_COMMAND = [sys.executable, "-P", "-m", "vqa.media.decoder"]
_WATCHDOG_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Frames:
    pixels: np.ndarray  # (count, height, width, 3) uint8, upright RGB
    seconds: np.ndarray  # (count,) when each frame is first shown
    interval: tuple[float, float]  # the start and end of the time that they were sampled from


@dataclass(frozen=True)
class DecodedFrames:
    """The frames of one video, or of one span of it."""

    frames: list[Frames]  # one entry for each frame count that was asked for
    decoder: str
    cut_short: bool  # The span went on past the video's end.


class _Reply(NamedTuple):
    header: dict[str, Any]
    pixels: np.ndarray


class _DecoderProcess:
    """A child process that runs `vqa.media.decoder`, which describes the messages."""

    def __init__(self) -> None:
        """Start a child process that decodes videos, with pipes for its requests and replies."""
        self.parent_pid = os.getpid()
        self.process = subprocess.Popen(
            DECODER_COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        self.requests = cast(io.BufferedWriter, self.process.stdin)
        self.replies = cast(io.BufferedReader, self.process.stdout)

    def is_usable(self) -> bool:
        """Return whether the process is alive, and was not inherited through a fork."""
        return self.parent_pid == os.getpid() and self.process.poll() is None

    def stop(self) -> int:
        """Kill the process, and return its exit status."""
        self.process.kill()
        self.process.communicate()
        return self.process.returncode

    def send(self, request: dict[str, Any]) -> None:
        """Write a request to the decoder process, as one line of JSON."""
        try:
            self.requests.write(json.dumps(request).encode() + b"\n")
            self.requests.flush()
        except BrokenPipeError:
            self.process.kill()
            raise VideoError("the decoder process died. Run the same command again.") from None

    def receive(self, deadline: float) -> _Reply:
        """Wait for the next reply. Raise a `VideoError` if the process crashes or is too slow."""
        # The child ends itself at the deadline. The watchdog is for a child that is suspended, or
        # that hangs as it starts.
        watchdog = threading.Timer(deadline + _WATCHDOG_GRACE_SECONDS, self.process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            reply = self._read_reply()
            if reply is not None:
                return reply
            # The process has ended. If the watchdog killed it, its thread is about to end too.
            watchdog.join(0.1)
            killed_by_watchdog = not watchdog.is_alive()
        finally:
            watchdog.cancel()
        status = self.stop()
        if killed_by_watchdog or status == -signal.SIGALRM:
            raise VideoError(
                f"decoding passed the deadline of {deadline:g} s. If the video is only long, "
                "raise --deadline."
            )
        raise VideoError(f"the decoder crashed (status {status}). Convert it to H.264.")

    def _read_reply(self) -> _Reply | None:
        """Read a JSON line and the pixels after it. Return None if the process ended first."""
        line = self.replies.readline()
        if not line.endswith(b"\n"):
            return None
        header = json.loads(line)
        pixels = np.empty(header.get("shape", 0), np.uint8)
        if self.replies.readinto(pixels.reshape(-1).data) != pixels.size:
            return None
        return _Reply(header, pixels)


_idle_decoders: queue.SimpleQueue[_DecoderProcess] = queue.SimpleQueue()


def _take_decoder() -> _DecoderProcess:
    """Return an idle decoder process, or start one if none is idle."""
    while True:
        try:
            decoder = _idle_decoders.get_nowait()
        except queue.Empty:
            return _DecoderProcess()
        if decoder.is_usable():
            return decoder


def _require_file_or_folder(path: Path) -> None:
    """Raise a VideoError unless the path is a regular file or a folder."""
    if not path.exists():
        raise VideoError("it is a broken link." if path.is_symlink() else "it does not exist.")
    if not path.is_file() and not path.is_dir():
        raise VideoError("it is not a regular file.")


def _unpack_span(reply: _Reply) -> DecodedFrames | EmptySpan:
    """Turn the decoder's reply about one span into its frames, for each frame count."""
    header = reply.header
    if "why_empty" in header:
        return EmptySpan(header["why_empty"])
    seconds = np.array(header["seconds"])
    start, end = header["interval"]
    # Each distinct frame is sent once, with a list of rows for each count that was asked for.
    frames = [
        Frames(pixels=reply.pixels[rows], seconds=seconds[rows], interval=(start, end))
        for rows in header["rows_per_count"]
    ]
    return DecodedFrames(frames=frames, decoder=header["decoder"], cut_short=header["cut_short"])


def decode_each(
    path: Path,
    counts: Sequence[int],
    spans: Sequence[Span] | None,
    settings: DecodeSettings,
    deadline: float,
) -> Generator[tuple[int, DecodedFrames | EmptySpan], None, None]:
    """Yield each span's index with its frames, in any order, from one decoding of the video.

    Each span is sampled once for each of `counts`. Without spans, the whole video has index 0.
    `deadline` is the most seconds that decoding one clip may take.
    """
    _require_file_or_folder(path)
    request = {
        "path": str(path.absolute()),
        "counts": counts,
        "spans": spans,
        "settings": asdict(settings),
        "deadline": deadline,
    }
    decoder = _take_decoder()
    try:
        decoder.send(request)
        reply = decoder.receive(deadline)
        while "span" in reply.header:  # The last reply has no span, and may hold an error.
            yield reply.header["span"], _unpack_span(reply)
            reply = decoder.receive(deadline)
    except (KeyboardInterrupt, GeneratorExit):
        decoder.stop()  # It has replies left to send, so it cannot take another request.
        raise
    _idle_decoders.put(decoder)
    if "error" in reply.header:
        raise VideoError(reply.header["error"])


def decode(
    path: Path,
    counts: Sequence[int],
    settings: DecodeSettings | None = None,
    *,
    span: Span | None = None,
    deadline: float = DEADLINE_SECONDS,
) -> DecodedFrames:
    """Sample a video, or one span of it, once for each of the frame counts."""
    spans = [span] if span else None
    decoded_by_index = dict(
        decode_each(path, counts, spans, settings or DecodeSettings(), deadline)
    )
    decoded = decoded_by_index[0]  # There is only one clip.
    if isinstance(decoded, EmptySpan):
        raise VideoError(decoded.reason)
    return decoded


def read_frames(path: str | os.PathLike[str], count: int) -> Frames:
    """Return the frames on screen at the midpoints of `count` equal segments, at their own size.

    `path` is a video file or a folder of numbered frames. A short video repeats frames.
    """
    if not 1 <= count <= MAX_FRAMES:
        raise VqaError(f"count must be from 1 to {MAX_FRAMES}, not {count}.")
    try:
        return decode(Path(path), [int(count)]).frames[0]
    except VideoError as error:
        raise VideoError(f"{path}: {error}") from None
