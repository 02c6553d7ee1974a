"""Finding the subtitle file that belongs to a video."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from vqa.common.errors import VideoError, list_first_few
from vqa.common.files import walk
from vqa.datasets.records import VIDEO_SUFFIXES, normalise_accents

SUFFIXES = (".srt", ".vtt", ".ass", ".ssa")  # in the order of preference
_SUBFOLDERS = ("subs", "subtitles")  # These count as beside the videos, in upper or lower case.
_TAG = re.compile(r"[^\W\d_]+([-_]\w+)*")  # as in clip.en.srt, clip.pt-BR.srt and clip.en.sdh.srt
_ENGLISH = re.compile(r"(en|eng|english)([-_]\w+)*")


class _Candidate(NamedTuple):
    path: Path
    tags: tuple[str, ...]  # the words between the video's name and the extension, in lower case

    @property
    def rank(self) -> int:
        """A file without tags is best, then one that is only tagged as English, and so on."""
        if not self.tags:
            return 0
        if any(_ENGLISH.fullmatch(tag) for tag in self.tags):
            return 1 if len(self.tags) == 1 else 2
        return 3


_CandidatesByName = dict[str, list[_Candidate]]  # by a video's name without its extension


def find_subtitle_file(video: Path, folder: Path | None) -> Path | None:
    """Return a video's subtitle file in `folder`, or else beside the video, or else None.

    Raise a VideoError if several files fit equally well.
    """
    video = video.absolute()
    name = normalise_accents(video.name if video.is_dir() else video.stem)
    candidates = []
    if folder is not None:
        candidates = _narrow_by_subfolder(index_folder(folder).get(name, []), video, folder)
    if not candidates:
        candidates = _index_beside(video.parent, video.parent.stat().st_mtime_ns).get(name, [])
    candidates = [found for found in candidates if not _is_another_videos(found, video)]
    return _choose(candidates) if candidates else None


def forget_listings() -> None:
    """Make the next search list its folders again."""
    index_folder.cache_clear()
    _index_beside.cache_clear()


@lru_cache(maxsize=8)
def index_folder(folder: Path) -> _CandidatesByName:
    """List the subtitle files in a folder and in all its subfolders."""
    return _index(parent / name for parent, _, names in walk(folder) for name in names)


@lru_cache(maxsize=256)
def _index_beside(folder: Path, _modified: int) -> _CandidatesByName:
    """List the subtitle files beside a folder's videos. A new `_modified` time lists them again."""
    paths = list(folder.iterdir())
    subfolders = [path for path in paths if path.name.lower() in _SUBFOLDERS and path.is_dir()]
    return _index([*paths, *(path for subfolder in subfolders for path in subfolder.iterdir())])


def _index(paths: Iterable[Path]) -> _CandidatesByName:
    """Enter each subtitle file under every video name that it may belong to.

    a.b.en.srt may belong to a.b.en, a.b or a. Forced subtitles are left out, as they have only the
    lines that are in a foreign language.
    """
    candidates_by_name = defaultdict(list)
    for path in sorted(path for path in paths if path.suffix.lower() in SUFFIXES):
        name = normalise_accents(path.stem)
        tags: tuple[str, ...] = ()
        while "forced" not in tags:
            candidates_by_name[name].append(_Candidate(path, tags))
            name, suffix = os.path.splitext(name)
            if suffix.lower() in VIDEO_SUFFIXES:  # as in clip.mp4.srt
                continue
            if not _TAG.fullmatch(suffix[1:]):
                break
            tags = (suffix[1:].lower(), *tags)
    return dict(candidates_by_name)


def _narrow_by_subfolder(
    candidates: list[_Candidate], video: Path, folder: Path
) -> list[_Candidate]:
    """Tell videos of the same name apart, where the subfolders of `folder` mirror the videos'."""
    mirrored = []
    unclaimed = []
    for candidate in candidates:
        subfolders = candidate.path.parent.relative_to(folder).parts
        if not 0 < len(subfolders) < len(video.parents):
            unclaimed.append(candidate)
            continue
        mirrored_video = video.parents[len(subfolders)].joinpath(*subfolders, video.name)
        if mirrored_video == video:
            mirrored.append(candidate)
        elif not mirrored_video.exists():
            unclaimed.append(candidate)
    return mirrored or unclaimed


def _is_another_videos(candidate: _Candidate, video: Path) -> bool:
    """Return whether a tag is part of another video's name, as in a.cut.srt beside a.cut.mp4."""
    name = candidate.path.stem
    for _ in candidate.tags:
        namesakes = (video.with_name(name + suffix) for suffix in {video.suffix, *VIDEO_SUFFIXES})
        if any(namesake.exists() for namesake in namesakes):
            return True
        name = os.path.splitext(name)[0]
    return False


def _choose(candidates: list[_Candidate]) -> Path:
    """Return the best file. Of several formats of one file, that is the first in `SUFFIXES`."""
    best_rank = min(candidate.rank for candidate in candidates)
    paths = [candidate.path for candidate in candidates if candidate.rank == best_rank]
    if len({path.with_suffix("") for path in paths}) > 1:
        raise VideoError(
            f"it has several subtitle files ({list_first_few(paths)}). Keep one of them, or give "
            "one the video's name with no language in it."
        )
    return min(paths, key=lambda path: SUFFIXES.index(path.suffix.lower()))
