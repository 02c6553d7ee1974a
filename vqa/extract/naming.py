"""Giving ids to video files, so that a video that the store already holds keeps its id."""

from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from vqa.common.errors import VqaError
from vqa.datasets.records import normalise_video_path
from vqa.media.discover import content_hash, location_of
from vqa.stores.features.attributes import is_same_file
from vqa.stores.features.names import StoredVideos, endings


def assign_ids(
    paths: Mapping[str, Path], stored: StoredVideos, *, replace: bool = False
) -> dict[str, Path]:
    """Return the video files by their ids in the store. `paths` has them by their proposed ids.

    A file takes the id of the stored video that has its path or its content. Any other file with
    a stored video's name gets a longer id, which includes its folder, unless `replace` is set.
    """
    matcher = _StoredVideoMatcher(stored, paths)
    rules = [matcher.match_by_path, matcher.match_by_content]
    if replace:
        rules.append(matcher.match_by_name)
    unmatched = dict(paths)
    for find_match in rules:
        for proposed_id, path in list(unmatched.items()):
            if stored_id := find_match(proposed_id, path):
                matcher.give_id(stored_id, unmatched.pop(proposed_id))

    # The remaining files are new. One whose name is taken gets its folder added to its id.
    for video, path in unmatched.items():
        if video in matcher.path_by_id or matcher.unmatched_by_name[bare_name(video)]:
            matcher.refuse_other_extension(path)
            video = matcher.shortest_free_id(path)
        matcher.give_id(video, path)
    return dict(sorted(matcher.path_by_id.items()))


def bare_name(video: str) -> str:
    """Return a video's id or path without its folders."""
    return video.rpartition("/")[2]


class _StoredVideoMatcher:
    """The rules that find which stored video a file is. Each returns a stored id, or None."""

    def __init__(self, stored: StoredVideos, paths: Mapping[str, Path]) -> None:
        """Index the stored videos by name, path and content, to match the files to them.

        Only those that have the name of one of the files are indexed.
        """
        self.stored = stored
        self.path_by_id: dict[str, Path] = {}  # the ids that have been given to files
        self.unmatched_by_name = defaultdict[str, set[str]](set)
        self._stored_paths: dict[str, str] = {}
        self._ids_by_location = defaultdict[str, list[str]](list)
        # The key is a file's hash, and an ending of its path.
        self._ids_by_content = defaultdict[tuple[str, str], list[str]](list)
        names = {bare_name(video) for video in paths}
        for video in stored.members:
            source = stored.source(video) if bare_name(video) in names else None
            if source is None:
                continue
            location = normalise_video_path(source["path"])
            if Path(source["path"]).is_absolute():
                location = location_of(Path(source["path"]))
            self.unmatched_by_name[bare_name(video)].add(video)
            self._stored_paths[video] = source["path"]
            self._ids_by_location[location].append(video)
            for ending in endings(location):
                self._ids_by_content[source["sha256"], ending].append(video)

    def give_id(self, video: str, path: Path) -> None:
        self.path_by_id[video] = path
        self.unmatched_by_name[bare_name(video)].discard(video)

    def _is_unmatched(self, stored_id: str) -> bool:
        return stored_id in self.unmatched_by_name[bare_name(stored_id)]

    def match_by_path(self, video: str, path: Path) -> str | None:
        """Find the stored video that was read from this very file, which may have changed since.

        `video` is the id proposed for the file. Return the stored id, or None.
        """
        candidates = [*self._ids_by_location[location_of(path)], video]
        for stored_id in filter(self._is_unmatched, candidates):
            if is_same_file(self._stored_paths[stored_id], path):
                return stored_id
        return None

    def match_by_content(self, video: str, path: Path) -> str | None:
        """Find the stored video with the same name and bytes, and the most similar path.

        `video` is the id proposed for the file. Return the stored id, or None.
        """
        if not self.unmatched_by_name[bare_name(video)] or path.is_fifo():
            return None
        try:
            sha256 = content_hash(path)
        except OSError:
            return None
        # The longest ending comes first: "a/b/c", then "b/c", then "c".
        for ending in endings(location_of(path)):
            for stored_id in self._ids_by_content.get((sha256, ending), ()):
                if self._is_unmatched(stored_id):
                    return stored_id
        return None

    def match_by_name(self, video: str, path: Path) -> str | None:
        """Find the stored video with the longest id that the file's path ends in."""
        return next(filter(self._is_unmatched, endings(location_of(path))), None)

    def refuse_other_extension(self, path: Path) -> None:
        """Refuse a file whose path differs from a stored video's only in the extension.

        No folder could tell the two apart.
        """
        if stored_ids := self._ids_by_location[location_of(path)]:
            raise VqaError(
                f"The store has another video, from {self._stored_paths[stored_ids[0]]}, with the "
                f"id of {path}. Rename the new file, or pass --replace to discard the stored one."
            )

    def shortest_free_id(self, path: Path) -> str:
        """Return the video's name with the fewest folders, but at least one, that is not taken."""
        location = location_of(path)
        # For "a/b/c", this tries "b/c" and then "a/b/c".
        for candidate in reversed(endings(location)[:-1]):
            if candidate not in self.stored.members and candidate not in self.path_by_id:
                return candidate
        return location
