"""Frames from a child process, so that a decoder that hangs or crashes costs one video."""

import json
import os
import queue
import select
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from vqa.errors import VideoError, VqaError

DEADLINE_SECONDS = 600.0
FOLDER_FPS = 3.0  # TVQA's rate
MAX_FRAMES = 512
COMMAND = [sys.executable, "-P", "-m", "vqa.extract.video.decoder"]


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

    def ask(self, request: dict[str, object], deadline: float) -> tuple[dict, np.ndarray]:
        self.requests.write(json.dumps(request | {"deadline": deadline}).encode() + b"\n")
        self.requests.flush()
        # The child's own alarm comes first; this wait also covers its start and a stopped child.
        poller = select.poll()
        poller.register(self.replies, select.POLLIN)
        in_time = bool(poller.poll(1000 * (deadline + 5)))
        if in_time and (line := self.replies.readline()).endswith(b"\n"):
            reply = json.loads(line)
            pixels = np.empty(reply.get("pixels", 0), np.uint8)
            if self.replies.readinto(pixels.reshape(-1)) == pixels.size:  # type: ignore[attr-defined]
                return reply, pixels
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


def decode(
    path: Path,
    counts: Sequence[int],
    *,
    max_side: int | None = None,
    folder_fps: float = FOLDER_FPS,
    deadline: float = DEADLINE_SECONDS,
) -> tuple[list[Frames], str]:
    """One decode for several frame counts, and the name of the decoder that did it."""
    if not path.exists():
        raise VideoError("it is a broken link." if path.is_symlink() else "it does not exist.")
    if not path.is_file() and not path.is_dir():
        raise VideoError("it is not a regular file.")
    request = {"path": str(path.absolute()), "counts": counts, "max_side": max_side}
    child = _child()
    try:
        reply, pixels = child.ask(request | {"folder_fps": folder_fps}, deadline)
    except BrokenPipeError:
        child.process.kill()
        raise VideoError("the decoder process died. Run the same command again.") from None
    except KeyboardInterrupt:
        child.stop()
        raise
    _idle.put(child)
    if "error" in reply:
        raise VideoError(reply["error"])
    seconds = np.array(reply["seconds"])
    return [Frames(pixels[rows], seconds[rows]) for rows in reply["picks"]], reply["decoder"]


def read_frames(path: str | os.PathLike[str], count: int) -> Frames:
    """The frames on screen at the midpoints of `count` equal segments, at the video's own size.

    `path` is a video file or a folder of numbered frames. A short video repeats frames.
    """
    if not 1 <= count <= MAX_FRAMES:
        raise VqaError(f"count must be from 1 to {MAX_FRAMES}, not {count}.")
    try:
        return decode(Path(path), [int(count)])[0][0]
    except VideoError as error:
        raise VideoError(f"{path}: {error}") from None
