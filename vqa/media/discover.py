"""Find the videos under a folder, name them, and tell when one has changed."""

import os
import re
from collections import defaultdict
from pathlib import Path

from vqa.common.errors import VqaError, some
from vqa.common.files import digest, sha256, walk
from vqa.datasets.records import VIDEO_SUFFIXES, path_of, shortest_names, video_id
from vqa.media.limits import MAX_ID_BYTES

_FRAME = re.compile(r"(?!\.)(.*?)(\d+)\.(jpe?g|png|bmp|webp)", re.IGNORECASE)


def frame_files(folder: Path) -> list[Path]:
    """The folder's longest series of numbered pictures, in the order of their numbers."""
    series = defaultdict(list)
    for name in sorted(os.listdir(folder)):
        if match := _FRAME.fullmatch(name):
            series[match[1]].append((int(match[2]), name))
    longest: list[tuple[int, str]] = max(series.values(), key=len, default=[])
    return [folder / name for _, name in sorted(longest)]


def place_of(path: Path) -> str:
    return path_of(os.path.abspath(path))


def find_videos(root: Path) -> tuple[dict[str, Path], list[Path]]:
    """Videos by id, and the other files, among which may be annotations.

    An id is a file's name, with as many of its folders as tell it from others of that name.
    """
    if root.is_file():
        return {video_id(root.stem): root}, []
    if not root.is_dir():
        raise VqaError(f"{root} does not exist. Give --videos a folder of videos.")
    found, others = defaultdict(list), []
    for folder, inner, names in walk(root):
        films = [name for name in names if os.path.splitext(name)[1].lower() in VIDEO_SUFFIXES]
        for name in films:
            found[video_id(os.path.splitext(name)[0])].append(folder / name)
        # Pictures beside films are thumbnails.
        if not films and not inner and len(frame_files(folder)) > 1:
            found[video_id(folder.absolute().name)].append(folder)
        rest = set(names) - set(films)
        others += [folder / name for name in sorted(rest) if not _FRAME.fullmatch(name)]
    videos: dict[str, Path] = {}
    for name, paths in found.items():
        distinct = (
            {path.resolve(): path for path in reversed(paths)}.values() if paths[1:] else paths
        )
        places = {place_of(path): path for path in distinct}
        if len(places) < len(distinct):
            raise VqaError(
                f"Different videos share an id: {name} ({' and '.join(map(str, paths))}). An id is "
                "the file's name without its extension: rename or remove one of them."
            )
        videos |= (
            {own: places[place] for place, own in shortest_names(places).items()}
            if paths[1:]
            else {name: paths[0]}
        )
    if long := [name for name in videos if len(os.fsencode(name)) > MAX_ID_BYTES]:
        raise VqaError(f"Names are limited to {MAX_ID_BYTES} bytes. Rename {some(long)}.")
    return dict(sorted(videos.items())), others


def stamp(path: Path) -> list[int]:
    """Changes whenever the content may have; cheap enough to take for every video."""
    statuses = [file.stat() for file in frame_files(path)] if path.is_dir() else [path.stat()]
    return [
        sum(status.st_size for status in statuses),
        max((status.st_mtime_ns for status in statuses), default=0),
        max((status.st_ctime_ns for status in statuses), default=0),
    ]


def content_hash(path: Path) -> str:
    if path.is_dir():
        return digest([(file.name, sha256(file)) for file in frame_files(path)])
    return sha256(path)
