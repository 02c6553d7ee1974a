"""Frames from a child process, so that a decoder that hangs or crashes costs one video."""

import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from vqa.common.errors import VideoError, VqaError
from vqa.datasets.records import Span
from vqa.media.sampling import Rules

DEADLINE_SECONDS = 600.0
MAX_FRAMES = 512
COMMAND = [sys.executable, "-P", "-m", "vqa.media.decoder"]


@dataclass(frozen=True)
class Frames:
    pixels: np.ndarray  # (count, height, width, 3) uint8, upright RGB
    seconds: np.ndarray  # (count,) when each frame is first shown


class _Child:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self.process = subprocess.Popen(
            COMMAND,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "PYTHONPATH": os.pathsep.join(sys.path)},
        )
        assert self.process.stdin and self.process.stdout
        self.requests: IO[bytes] = self.process.stdin
        self.replies: IO[bytes] = self.process.stdout

    def stop(self) -> int:
        self.process.kill()
        self.process.communicate()
        return self.process.returncode

    def receive(self, deadline: float) -> tuple[dict[str, Any], np.ndarray]:
        # The child's own alarm comes first; this wait also covers its start and a stopped child.
        watchdog = threading.Timer(deadline + 5, self.process.send_signal, [signal.SIGKILL])
        watchdog.daemon = True
        watchdog.start()
        try:
            if (line := self.replies.readline()).endswith(b"\n"):
                reply = json.loads(line)
                pixels = np.empty(reply.get("pixels", 0), np.uint8)
                if self.replies.readinto(pixels.reshape(-1)) == pixels.size:  # type: ignore[attr-defined]
                    return reply, pixels
            watchdog.join(0.1)
            in_time = watchdog.is_alive()
        finally:
            watchdog.cancel()
        status = self.stop()
        if not in_time or status == -signal.SIGALRM:
            raise VideoError(
                f"decoding passed the deadline of {deadline:g} s. If it is sound, raise --deadline."
            )
        raise VideoError(f"the decoder crashed (status {status}). Convert it to H.264.")


_idle: queue.SimpleQueue[_Child] = queue.SimpleQueue()


def _child() -> _Child:
    while True:
        try:
            child = _idle.get_nowait()
        except queue.Empty:
            return _Child()
        if child.owner == os.getpid() and child.process.poll() is None:
            return child


@dataclass(frozen=True)
class Shown:
    frames: list[Frames]  # for each count
    decoder: str
    cut: bool


def decode_each(
    path: Path, counts: Sequence[int], spans: Sequence[Span] | None, how: Rules, deadline: float
) -> Generator[tuple[int, Shown | str], None, None]:
    """By each span's number, its frames or why it has none. Without spans, the whole is 0."""
    if not path.exists():
        raise VideoError("it is a broken link." if path.is_symlink() else "it does not exist.")
    if not path.is_file() and not path.is_dir():
        raise VideoError("it is not a regular file.")
    request = {"path": str(path.absolute()), "counts": counts, "spans": spans, "rules": vars(how)}
    child = _child()
    try:
        child.requests.write(json.dumps(request | {"deadline": deadline}).encode() + b"\n")
        child.requests.flush()
        while "span" in (received := child.receive(deadline))[0]:
            reply, pixels = received
            if "refused" in reply:
                yield reply["span"], reply["refused"]
                continue
            seconds = np.array(reply["seconds"])
            frames = [Frames(pixels[rows], seconds[rows]) for rows in reply["picks"]]
            yield reply["span"], Shown(frames, reply["decoder"], reply["cut"])
    except BrokenPipeError:
        child.process.kill()
        raise VideoError("the decoder process died. Run the same command again.") from None
    except (KeyboardInterrupt, GeneratorExit):  # It is in the middle of its replies.
        child.stop()
        raise
    _idle.put(child)
    if "error" in received[0]:
        raise VideoError(received[0]["error"])


def decode(
    path: Path,
    counts: Sequence[int],
    how: Rules | None = None,
    *,
    span: Span | None = None,
    deadline: float = DEADLINE_SECONDS,
) -> Shown:
    """One decode for several frame counts."""
    ((_, shown),) = list(
        decode_each(path, counts, [span] if span else None, how or Rules(), deadline)
    )
    if isinstance(shown, str):
        raise VideoError(shown)
    return shown


def read_frames(path: str | os.PathLike[str], count: int) -> Frames:
    """The frames on screen at the midpoints of `count` equal segments, at the video's own size.

    `path` is a video file or a folder of numbered frames. A short video repeats frames.
    """
    if not 1 <= count <= MAX_FRAMES:
        raise VqaError(f"count must be from 1 to {MAX_FRAMES}, not {count}.")
    try:
        return decode(Path(path), [int(count)]).frames[0]
    except VideoError as error:
        raise VideoError(f"{path}: {error}") from None
