"""Asking a child process to decode, so that a decoder's hang or crash costs one video."""

import io
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Generator
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np

from vqa.common.errors import VideoError

DECODER_COMMAND = [sys.executable, "-P", "-m", "vqa.media.decoder"]
_WATCHDOG_GRACE_SECONDS = 5


class Reply(NamedTuple):
    header: dict[str, Any]
    arrays: list[np.ndarray]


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

    def receive(self, deadline: float) -> Reply:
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

    def _read_reply(self) -> Reply | None:
        """Read a JSON line and the arrays after it. Return None if the process ended first."""
        line = self.replies.readline()
        if not line.endswith(b"\n"):
            return None
        header = json.loads(line)
        arrays = [np.empty(shape, dtype) for shape, dtype in header["arrays"]]
        for array in arrays:
            if self.replies.readinto(array.reshape(-1).data) != array.nbytes:
                return None
        return Reply(header, arrays)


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


def ask(path: Path, request: dict[str, Any], deadline: float) -> Generator[Reply, None, None]:
    """Send a request about one video to a decoder process, and yield its replies.

    `deadline` is the most seconds that it may work on one reply.
    """
    _require_file_or_folder(path)
    decoder = _take_decoder()
    try:
        decoder.send(request | {"path": str(path.absolute()), "deadline": deadline})
        reply = decoder.receive(deadline)
        while "error" not in reply.header:  # The last reply has this key, with or without an error.
            yield reply
            reply = decoder.receive(deadline)
    except (KeyboardInterrupt, GeneratorExit):
        decoder.stop()  # It has replies left to send, so it cannot take another request.
        raise
    _idle_decoders.put(decoder)
    if reply.header["error"]:
        raise VideoError(reply.header["error"])
