"""Reading a video's sound and subtitle streams, through the decoder process."""

import math
import tempfile
import weakref
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vqa.common.errors import VideoError
from vqa.media import decoder_process

_SAMPLE_BYTES = np.dtype(np.float32).itemsize


class Cue(NamedTuple):
    """One subtitle. Its times are seconds on the frames' clock."""

    start: float
    end: float
    markup: str  # Its text in ASS markup, whatever the stream's format: {\i1}one\Ntwo{\i0}.


class _SampleFile:
    """A temporary file of float32 samples. It has no name, so even a kill leaves nothing behind."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, first_sample: int, samples: np.ndarray) -> None:
        """Put samples at a position. Those before position 0 are never played, and are dropped."""
        self._file.seek(max(0, first_sample) * _SAMPLE_BYTES)
        self._file.write(samples[max(0, -first_sample) :].data)
        self._file.flush()

    def read(self, first_sample: int, count: int) -> np.ndarray:
        """Return `count` samples from a position. Where none were written, they are silence."""
        samples = np.zeros(count, np.float32)
        self._file.seek(first_sample * _SAMPLE_BYTES)
        self._file.readinto(samples.data)
        return samples


@dataclass(frozen=True)
class Audio:
    """The mono sound of a video or of a span of one, which is read a window at a time.

    Times are seconds of the whole video, on the clock of its frames. Where the track has a gap,
    starts late or ends early, there is the silence that a player would play.
    """

    sample_rate: int
    interval: tuple[float, float]  # the start and end of the span, or of the whole video
    _samples: _SampleFile | None = None

    @property
    def has_track(self) -> bool:
        return self._samples is not None

    def read(self, start: float, end: float) -> np.ndarray:
        """Return the float32 samples between two times, cut to `interval` and never padded."""
        if self._samples is None:
            raise ValueError("the video has no sound track")
        first = round(max(start, self.interval[0]) * self.sample_rate)
        stop = round(min(end, self.interval[1]) * self.sample_rate)
        return self._samples.read(first, max(0, stop - first))


class Tracks:
    """The sound and subtitles of one video. Each is decoded when first asked for, and only once.

    Damage to the picture alone is no error here. A folder of pictures has no tracks.
    """

    def __init__(self, path: Path, deadline: float) -> None:
        """`deadline` is the most seconds that the decoder may work without a result."""
        self.path = path
        self._deadline = deadline
        self._headers: dict[str, dict[str, Any]] = {}  # the decoder's replies, by what they hold
        self._samples_by_rate: dict[int, _SampleFile | None] = {}

    def duration(self) -> float:
        """Return how long the video plays. For a folder, which has no clock, that is infinite."""
        return math.inf if self.path.is_dir() else float(self._header("duration")["duration"])

    def cues(self) -> list[Cue] | None:
        """Return all the cues of the stream of text subtitles, or None if there is no stream."""
        cues = None if self.path.is_dir() else self._header("cues")["cues"]
        return None if cues is None else [Cue(*cue) for cue in cues]

    def audio(self, sample_rate: int, interval: tuple[float, float]) -> Audio:
        """Return the sound between two times. Raise a `VideoError` if the track is damaged."""
        self.decode_audio(sample_rate)
        return Audio(sample_rate, interval, self._samples_by_rate[sample_rate])

    def decode_audio(self, sample_rate: int) -> None:
        """Decode the whole sound track into a temporary file, unless that has been done."""
        if sample_rate in self._samples_by_rate:
            return
        try:
            samples = None if self.path.is_dir() else self._receive_samples(sample_rate)
        except OSError as error:
            raise VideoError(
                f"its sound could not be kept in {tempfile.gettempdir()} ({error.strerror}). Set "
                "TMPDIR to a folder with free space."
            ) from None
        self._samples_by_rate[sample_rate] = samples

    def _receive_samples(self, sample_rate: int) -> _SampleFile | None:
        request = {"read": "audio", "sample_rate": sample_rate}
        with closing(decoder_process.ask(self.path, request, self._deadline)) as replies:
            header = self._headers["duration"] = next(replies).header
            samples = _SampleFile()
            for reply in replies:
                samples.write(reply.header["first_sample"], reply.arrays[0])
        return samples if header["has_sound"] else None

    def _header(self, read: str) -> dict[str, Any]:
        if read not in self._headers:
            (reply,) = decoder_process.ask(self.path, {"read": read}, self._deadline)
            self._headers[read] = reply.header
        return self._headers[read]
