"""Finding the videos under a folder, giving them ids, and telling when one has changed."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from vqa.common.errors import VqaError, list_first_few
from vqa.common.files import json_digest, sha256, walk
from vqa.datasets.records import (
    MAX_ID_BYTES,
    VIDEO_SUFFIXES,
    normalise_accents,
    normalise_video_path,
    shortest_names,
)

_NUMBERED_PICTURE = re.compile(
    r"(?!\.)(?P<prefix>.*?)(?P<number>\d+)\.(jpe?g|png|bmp|webp)", re.IGNORECASE
)


class FolderContents(NamedTuple):
    videos: dict[str, Path]  # by id
    other_files: list[Path]  # Annotation files may be among them.


def find_videos(root: Path) -> FolderContents:
    """Find the video files and the folders of numbered frames under `root`.

    A video's id is its name without the extension. Videos of the same name also get as many of
    their folders in the id as are needed to tell them apart.
    """
    if root.is_file():
        return FolderContents(videos={normalise_accents(root.stem): root}, other_files=[])
    if not root.is_dir():
        raise VqaError(f"{root} does not exist. Give --videos a folder of videos.")
    paths_by_name, other_files = _list_files(root)
    videos: dict[str, Path] = {}
    for name, paths in paths_by_name.items():
        if len(paths) == 1:
            videos[name] = paths[0]
        else:
            videos |= _ids_for_namesakes(name, paths)
    too_long = [name for name in videos if len(os.fsencode(name)) > MAX_ID_BYTES]
    if too_long:
        raise VqaError(
            f"Names are limited to {MAX_ID_BYTES} bytes. Rename {list_first_few(too_long)}."
        )
    return FolderContents(videos=dict(sorted(videos.items())), other_files=other_files)


def _list_files(root: Path) -> tuple[dict[str, list[Path]], list[Path]]:
    """Return the videos under `root`, grouped by name, and the files that are not video frames."""
    paths_by_name = defaultdict(list)
    other_files = []
    for folder, subfolders, file_names in walk(root):
        has_video_files = False
        for file_name in file_names:
            stem, suffix = os.path.splitext(file_name)
            if suffix.lower() in VIDEO_SUFFIXES:
                paths_by_name[normalise_accents(stem)].append(folder / file_name)
                has_video_files = True
            elif not _NUMBERED_PICTURE.fullmatch(file_name):
                other_files.append(folder / file_name)
        # Pictures beside video files are thumbnails, and not the frames of a video.
        if not has_video_files and not subfolders and len(frame_files(folder)) > 1:
            paths_by_name[normalise_accents(folder.absolute().name)].append(folder)
    return paths_by_name, other_files


def _ids_for_namesakes(name: str, paths: list[Path]) -> dict[str, Path]:
    """Give videos of the same name ids that include their folders. Links to one file count once."""
    first_path_by_target = {path.resolve(): path for path in reversed(paths)}
    path_by_location = {location_of(path): path for path in first_path_by_target.values()}
    # A location has no extension, so a.mp4 and a.avi in one folder have the same.
    if len(path_by_location) < len(first_path_by_target):
        raise VqaError(
            f"Different videos share an id: {name} ({' and '.join(map(str, paths))}). An id is "
            "the file's name without its extension: rename or remove one of them."
        )
    id_by_location = shortest_names(path_by_location)
    return {video: path_by_location[location] for location, video in id_by_location.items()}


def frame_files(folder: Path) -> list[Path]:
    """Return the folder's longest series of numbered pictures, in the order of their numbers."""
    series_by_prefix: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in sorted(os.listdir(folder)):
        if match := _NUMBERED_PICTURE.fullmatch(name):
            series_by_prefix[match["prefix"]].append((int(match["number"]), name))
    if not series_by_prefix:
        return []
    longest_series = max(series_by_prefix.values(), key=len)
    return [folder / name for _number, name in sorted(longest_series)]


def location_of(path: Path) -> str:
    """Return a video's absolute path in the normalised form in which records hold paths."""
    return normalise_video_path(os.path.abspath(path))


def change_stamp(path: Path) -> list[int]:
    """Return a video's size, modification time and change time: a cheap sign of a change.

    For a folder of frames, these are the total size and the latest times of its pictures.
    """
    files = frame_files(path) if path.is_dir() else [path]
    statuses = [file.stat() for file in files]
    return [
        sum(status.st_size for status in statuses),
        max((status.st_mtime_ns for status in statuses), default=0),
        max((status.st_ctime_ns for status in statuses), default=0),
    ]


def content_hash(path: Path) -> str:
    """Return the hash of a video file, or of the names and contents of a folder's frames."""
    if path.is_dir():
        return json_digest([(file.name, sha256(file)) for file in frame_files(path)])
    return sha256(path)
