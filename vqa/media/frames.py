"""Reading frames, and clips of frames, through the decoder process."""

import os
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from vqa.common.errors import VideoError, VqaError
from vqa.datasets.records import Span
from vqa.media import decoder_process
from vqa.media.sampling import Clips, DecodeSettings, EmptySpan, Sampling

DEADLINE_SECONDS = 600.0
MAX_FRAMES = 512


@dataclass(frozen=True)
class Frames:
    pixels: np.ndarray  # (count, height, width, 3) uint8, upright RGB
    seconds: np.ndarray  # (count,) when each frame is first shown
    interval: tuple[float, float]  # the start and end of the time that they were sampled from


@dataclass(frozen=True)
class DecodedFrames:
    """The frames of one video, or of one span of it."""

    frames: list[Frames]  # one entry for each frame count that was asked for
    clips: list[Clips]  # one entry for each `ClipSampling`
    decoder: str
    cut_short: bool  # The span went on past the video's end.


def _unpack_span(reply: decoder_process.Reply) -> DecodedFrames | EmptySpan:
    """Turn the decoder's reply about one span into its frames, for each sampling."""
    header = reply.header
    if "why_empty" in header:
        return EmptySpan(header["why_empty"])
    seconds = np.array(header["seconds"])
    start, end = header["interval"]
    pixels, *pixels_of_clips = reply.arrays
    # Each distinct frame is sent once, with a list of rows for each count that was asked for.
    frames = [
        Frames(pixels=pixels[rows], seconds=seconds[rows], interval=(start, end))
        for rows in header["rows_per_count"]
    ]
    clips = [
        Clips(distinct_pixels, np.array(part["rows"]), np.array(part["seconds"]), (start, end))
        for distinct_pixels, part in zip(pixels_of_clips, header["clips"], strict=True)
    ]
    return DecodedFrames(frames, clips, decoder=header["decoder"], cut_short=header["cut_short"])


def decode_each(
    path: Path,
    samplings: Sequence[Sampling],
    spans: Sequence[Span] | None,
    settings: DecodeSettings,
    deadline: float,
) -> Generator[tuple[int, DecodedFrames | EmptySpan], None, None]:
    """Yield each span's index with its frames, in any order, from one decoding of the video.

    Each span is sampled once for each of `samplings`. Without spans, the whole video has index 0.
    `deadline` is the most seconds that decoding one span may take.
    """
    request = {
        "read": "frames",
        "samplings": samplings,
        "spans": spans,
        "settings": asdict(settings),
    }
    with closing(decoder_process.ask(path, request, deadline)) as replies:
        for reply in replies:
            yield reply.header["span"], _unpack_span(reply)


def decode(
    path: Path,
    samplings: Sequence[Sampling],
    settings: DecodeSettings | None = None,
    *,
    span: Span | None = None,
    deadline: float = DEADLINE_SECONDS,
) -> DecodedFrames:
    """Sample a video, or one span of it, once for each frame count or `ClipSampling`."""
    spans = [span] if span else None
    decoded_by_index = dict(
        decode_each(path, samplings, spans, settings or DecodeSettings(), deadline)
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
