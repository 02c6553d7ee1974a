"""Opening a video file with PyAV, and the limits on its size and length."""

from pathlib import Path
from typing import TypeAlias

import av

from vqa.common.errors import VideoError

MAX_WIDTH, MAX_HEIGHT = 8192, 4352
MAX_HOURS = 6
COPY_AGAIN = "Copy or download it again."

Container: TypeAlias = av.container.InputContainer
VideoStream: TypeAlias = av.VideoStream


def open_video(path: Path) -> tuple[Container, VideoStream]:
    """Open a file, and return it with its main video stream. The caller closes the container."""
    if path.stat().st_size == 0:
        raise VideoError(f"the file is empty. {COPY_AGAIN}")
    try:
        # A file that is really a playlist must not make FFmpeg open a connection.
        container = av.open(str(path.absolute()), options={"protocol_whitelist": "file"})
    except av.FFmpegError as error:
        raise VideoError(
            f"it is truncated, damaged or not a video ({error.strerror}). {COPY_AGAIN}"
        ) from None
    streams = [stream for stream in container.streams.video if not _is_cover_art(stream)]
    if not streams:
        contents = "audio only" if container.streams.audio else "no video stream"
        container.close()
        raise VideoError(f"it holds {contents}. Remove it from the folder.")
    return container, next(filter(is_marked_default, streams), streams[0])


def _is_cover_art(stream: VideoStream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.attached_pic)


def is_marked_default(stream: av.stream.Stream) -> bool:
    return bool(stream.disposition & av.stream.Disposition.default)


def main_sound(container: Container) -> av.AudioStream | None:
    """Return the sound stream that a player would choose, or None if the file is silent."""
    streams = container.streams.audio
    return next(filter(is_marked_default, streams), streams[0]) if streams else None


def check_frame_size(width: int, height: int) -> None:
    """Raise a VideoError if a frame has more pixels than vqa accepts."""
    if width * height > MAX_WIDTH * MAX_HEIGHT:
        raise VideoError(
            f"{width}x{height} is past the limit of {MAX_WIDTH}x{MAX_HEIGHT} pixels. Scale it down."
        )


def check_duration(seconds: float) -> None:
    """Raise a VideoError if a video is longer than vqa accepts."""
    hours = seconds / 3600
    if hours > MAX_HOURS:
        raise VideoError(
            f"{hours:.1f} hours is past the limit of {MAX_HOURS}. Cut it into shorter videos."
        )


def declared_duration(container: Container, stream: VideoStream) -> float | None:
    """Return the duration in seconds that the file's header states, if it states one."""
    if clock_may_jump(container):
        return None  # FFmpeg only guesses one, from the first and the last timestamp.
    if container.format.name == "avi" and stream.frames:
        return float(stream.frames * stream.time_base)
    if stream.duration:
        return float(stream.duration * stream.time_base)
    if container.duration:
        return container.duration / av.time_base
    return None


def clock_may_jump(container: Container) -> bool:
    """Return whether the file is an MPEG stream, whose timestamps may start afresh anywhere."""
    return container.format.name in ("mpegts", "mpeg")


def is_mp4(container: Container) -> bool:
    """Return whether the file is an MP4 or a MOV, which FFmpeg reads as one format."""
    return container.format.name.startswith("mov,")


def has_keyframe_index(container: Container) -> bool:
    """Return whether the format has a reliable index: MP4, MOV, Matroska and WebM do."""
    return is_mp4(container) or container.format.name.startswith("matroska,")
