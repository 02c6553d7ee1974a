"""The JPEG and JSON files in which an export keeps frames and speech, and how they are read back.

A file's name is relative to the export, and is the same in a folder and in HDF5.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np

from vqa.common.errors import VideoError
from vqa.stores.exchange.sources import FileReader, ImportSource, VideoArrays
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.nodes import escape_name
from vqa.stores.features.speech import Line, Speech


def _frames_file(feature: str, video: str, name: str = "frames.json") -> str:
    return f"{feature}/{escape_name(video)}/{name}"


def _speech_file(feature: str, video: str) -> str:
    return f"{feature}/{escape_name(video)}.json"


def _jpeg_names(count: int) -> list[str]:
    return [f"{row:04}.jpg" for row in range(count)]


def _json_bytes(document: object) -> bytes:
    return json.dumps(document, ensure_ascii=False).encode()


def files_of(feature: str, video: str, value: StoredFrames | Speech) -> dict[str, bytes]:
    """Return the content of each file that holds a video's frames or speech, by its name."""
    if isinstance(value, Speech):
        lines = [line._asdict() for line in value.lines]
        return {_speech_file(feature, video): _json_bytes({"lines": lines})}
    names = _jpeg_names(len(value.seconds))
    index = {"files": names, "seconds": value.seconds.tolist(), "interval": value.interval.tolist()}
    files = {_frames_file(feature, video): _json_bytes(index)}
    for name, jpeg in zip(names, value.files, strict=True):
        files[_frames_file(feature, video, name)] = jpeg
    return files


def _read_frames(read_file: FileReader, feature: str, video: str) -> StoredFrames:
    index = json.loads(read_file(_frames_file(feature, video)))
    names = _jpeg_names(len(index["seconds"]))
    return StoredFrames.from_files(
        files=[read_file(_frames_file(feature, video, name)) for name in names],
        seconds=np.array(index["seconds"], np.float64),
        interval=np.array(index["interval"], np.float64),
    )


def _read_speech(read_file: FileReader, feature: str, video: str) -> Speech:
    document = json.loads(read_file(_speech_file(feature, video)))
    return Speech.from_lines([Line(**line) for line in document["lines"]])


def _read_video(source: ImportSource, video: str) -> StoredFrames | Speech:
    """Read a video's exported frames or speech. Raise VideoError if a file is lost or damaged."""
    assert source.read_file and source.exported_name, "Only an export has frames or speech."
    read = _read_speech if source.exported_kind == "speech" else _read_frames
    try:
        return read(source.read_file, source.exported_name, video)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise VideoError("its JSON file in the export is damaged. Copy it again.") from None


def _read_bytes(source: ImportSource, video: str) -> np.ndarray:
    return _read_video(source, video).features


def list_videos(source: ImportSource, path: Path) -> list[VideoArrays]:
    """List the videos of a set of frames or speech in the export at `path`."""
    return [
        VideoArrays(
            video=video,
            file=path,
            load=partial(_read_bytes, source, video),
            load_whole=partial(_read_video, source, video),
        )
        for video in source.provenance
    ]
