"""Giving ids to video files, so that a video that the store already holds keeps its id."""

import os
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping
from pathlib import Path

from vqa.common.console import warn
from vqa.common.errors import list_first_few
from vqa.datasets.records import normalise_video_path
from vqa.media.discover import content_hash, location_of
from vqa.stores.features.names import StoredVideos, count_shared_parts, folder_of


def assign_ids(
    paths: Mapping[str, Path], stored: StoredVideos, record_paths: Iterable[str]
) -> dict[str, Path]:
    """Return the video files by their ids in the store. `paths` has them by their proposed ids.

    A file takes the id of the stored video that it is, or is a new version of. A different video
    with the name of a stored one gets a longer id, which includes its folder. `record_paths` are
    the video paths that annotation files give.
    """
    matcher = _StoredVideoMatcher(stored, record_paths)
    path_by_id = matcher.path_by_id
    unmatched = dict(paths)
    for find_match in (matcher.match_by_path, matcher.match_by_content, matcher.match_new_version):
        for proposed_id, path in list(unmatched.items()):
            if stored_id := find_match(proposed_id, path):
                path_by_id[stored_id] = unmatched.pop(proposed_id)

    lengthened_ids = []
    for video, path in unmatched.items():
        if video in path_by_id or matcher.unmatched_namesakes(video):
            video = _shortest_free_id(path, stored.members.keys() | path_by_id.keys())
            lengthened_ids.append(video)
        path_by_id[video] = path
    if lengthened_ids:
        warn(
            "The store has other videos of the same names, so these are kept apart: "
            f"{list_first_few(lengthened_ids)}. Annotations must give the folder of either video."
        )
    return dict(sorted(path_by_id.items()))


def bare_name(video: str) -> str:
    """Return a video's id or path without its folders."""
    return video.rpartition("/")[2]


def _group_by_bare_name(videos: Iterable[str]) -> dict[str, list[str]]:
    groups = defaultdict(list)
    for video in videos:
        groups[bare_name(video)].append(video)
    return groups


def _shortest_free_id(path: Path, taken_ids: Container[str]) -> str:
    """Return the video's name with the fewest folders, but at least one, that is not taken."""
    location = location_of(path)
    parts = location.split("/")
    for depth in range(2, len(parts) + 1):
        candidate = "/".join(parts[-depth:])
        if candidate not in taken_ids:
            return candidate
    return location


class _StoredVideoMatcher:
    """The rules that find which stored video a file is. Each returns a stored id, or None."""

    def __init__(self, stored: StoredVideos, record_paths: Iterable[str]) -> None:
        self.stored = stored
        self.stored_ids_by_name = _group_by_bare_name(stored.members)
        self.record_paths_by_name = _group_by_bare_name(record_paths)
        self.path_by_id: dict[str, Path] = {}  # the ids that have been given to files
        self.copied_folders: set[tuple[Path, Path]] = set()  # pairs of an old and a new folder

    def unmatched_namesakes(self, video: str) -> dict[str, dict[str, str]]:
        """Return the source of each stored video of this name that no file has been matched to."""
        sources = {}
        for stored_id in self.stored_ids_by_name.get(bare_name(video), []):
            source = self.stored.source(stored_id)
            if source and stored_id not in self.path_by_id:
                sources[stored_id] = source
        return sources

    def match_by_path(self, video: str, path: Path) -> str | None:
        """Find the stored video that was read from the same path."""
        location = location_of(path)
        for stored_id, source in self.unmatched_namesakes(video).items():
            if location_of(Path(source["path"])) == location:
                return stored_id
        return None

    def match_by_content(self, video: str, path: Path) -> str | None:
        """Find the stored video with the same bytes, and note that its folder was moved or copied.

        Among several, the one whose path is most similar is chosen.
        """
        sources = self.unmatched_namesakes(video)
        if not sources or path.is_fifo():
            return None
        try:
            sha256 = content_hash(path)
        except OSError:
            return None
        path_similarity = {
            stored_id: count_shared_parts(normalise_video_path(source["path"]), location_of(path))
            for stored_id, source in sources.items()
            if source["sha256"] == sha256
        }
        if not path_similarity:
            return None
        best_id = max(path_similarity, key=lambda stored_id: path_similarity[stored_id])
        self.copied_folders.add((Path(sources[best_id]["path"]).parent, path.parent))
        return best_id

    def match_new_version(self, video: str, path: Path) -> str | None:
        """Find the stored video that this file replaces in a folder that was moved or copied."""
        new_location = location_of(path)
        for stored_id, source in self.unmatched_namesakes(video).items():
            if "/" in video and "/" not in stored_id:
                continue  # The file has namesakes beside it, which the stored video did not have.
            old_path = source["path"]
            old_location = normalise_video_path(old_path)
            folder_was_copied = (Path(old_path).parent, path.parent) in self.copied_folders
            same_folder_name = folder_of(old_location) == folder_of(new_location)
            folder_was_moved = same_folder_name and not os.path.exists(old_path)
            if not (folder_was_copied or folder_was_moved):
                continue
            if not self._records_tell_apart(video, old_location, new_location):
                warn(f"Note: {path} is taken for a new version of {old_path}.")
                return stored_id
        return None

    def _records_tell_apart(self, video: str, old_location: str, new_location: str) -> bool:
        """Return whether some record's path for this video fits one location better."""
        return any(
            count_shared_parts(record_path, old_location)
            != count_shared_parts(record_path, new_location)
            for record_path in self.record_paths_by_name.get(bare_name(video), [])
        )
