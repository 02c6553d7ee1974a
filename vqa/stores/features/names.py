"""Decides which stored video a record means, when videos in several folders share a file name.

Paths here have forward slashes and no file extension. A base name is the last part of a path.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any

import numpy as np

from vqa.common.errors import VqaError, list_first_few
from vqa.datasets.records import normalise_video_path, parse_clip_id
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Column, Table, to_json


class AmbiguousVideoError(VqaError):
    """A record's video name fits several videos equally well."""


def count_shared_parts(path: str, other_path: str) -> int:
    """Count the trailing parts that two paths share, ignoring letter case as Windows does."""
    parts = path.lower().split("/")
    other_parts = other_path.lower().split("/")
    shared_count = 0
    for part, other_part in zip(reversed(parts), reversed(other_parts), strict=False):
        if part != other_part:
            break
        shared_count += 1
    return shared_count


def _base_name(path: str) -> str:
    return path.rpartition("/")[2]


def _count_parts(path: str) -> int:
    return path.count("/") + 1


def folder_of(path: str) -> str:
    """Return the lower-case name of the folder that directly holds a path, or "" if it has none."""
    parent = path.lower().rpartition("/")[0]
    return _base_name(parent)


class StoredVideos:
    """An index of the videos in some feature sets, which can say which file each was read from."""

    def __init__(self, store: Store | None, sets: Iterable[str]) -> None:
        self.store = store
        # video -> the (feature set, clip id) of each array stored for the video or a span of it
        self.members = defaultdict[str, list[tuple[str, str]]](list)
        if store is None:
            return
        for feature in sets:
            for clip in store.videos(feature):
                video, _ = parse_clip_id(clip)
                self.members[video].append((feature, clip))

    def source(self, video: str) -> dict[str, Any] | None:
        """Return the `path`, `sha256` and `stamp` of the file that a video was extracted from.

        Return None if the video is not stored, or its features were imported.
        """
        if self.store is None:
            return None
        for feature, clip in self.members.get(video, ()):
            provenance = self.store.attributes(feature, clip)
            if provenance and "stamp" in provenance["source"]:  # Imported features have no stamp.
                return dict(provenance["source"])
        return None

    def file_path(self, video: str) -> str | None:
        """Return the path, without its extension, of the file that a video was extracted from."""
        source = self.source(video)
        return normalise_video_path(source["path"]) if source else None


class VideoResolver:
    """Matches the video names in a data set's records to the ids of the available videos."""

    def __init__(
        self, videos: Iterable[str], place: Callable[[str], str | None], tables: Iterable[Table]
    ) -> None:
        """Index the available video ids, and the video paths that the records mention.

        `place` returns the path of a video's file if it is known. `tables` are all the splits of
        one data set.
        """
        self._file_path_of = cache(place)
        self._videos_by_base_name = defaultdict[str, list[str]](list)
        for video in videos:
            self._videos_by_base_name[_base_name(video)].append(video)

        self._record_paths_by_base_name = defaultdict[str, set[str]](set)
        self._record_folders: set[str] = set()
        for table in tables:
            if "path" not in table.columns:
                continue
            for path in filter(None, table.columns["path"].distinct()):
                self._record_paths_by_base_name[_base_name(path)].add(path)
                self._record_folders.add(folder_of(path))

    def _is_another_video(self, record_name: str, record_path: str, file_path: str) -> bool:
        """Return whether a file is not the record's video, although their base names are equal.

        Differing folders alone do not show that, since a sheet may hold another machine's paths.
        They do show it if the data set uses its folders to tell videos apart.
        """
        shared_parts = count_shared_parts(record_path, file_path)
        if shared_parts >= _count_parts(record_path):
            return False
        if shared_parts < _count_parts(record_name):
            return True  # The file is not in a folder that is part of the video's name.
        if shared_parts == 1 and folder_of(file_path) in self._record_folders:
            return True  # The file is in a folder that other records name.
        other_paths = self._record_paths_by_base_name[_base_name(record_path)]
        return any(count_shared_parts(path, file_path) > shared_parts for path in other_paths)

    def _choose_video(
        self, record_name: str, record_path: str, candidates: list[str]
    ) -> str | None:
        """Return the candidate whose file path ends most like `record_path`, or None if none fits.

        Raise Ambiguous if several candidates fit equally well.
        """
        if len(candidates) == 1 and "/" not in record_path:
            return candidates[0]
        file_paths = {video: self._file_path_of(video) or video for video in candidates}
        shared_parts = {
            video: count_shared_parts(record_path, path) for video, path in file_paths.items()
        }
        most_shared = max(shared_parts.values())
        best_videos = [video for video in candidates if shared_parts[video] == most_shared]
        if self._is_another_video(record_name, record_path, file_paths[best_videos[0]]):
            return None
        if len(best_videos) > 1:
            best_paths = [file_paths[video] for video in best_videos]
            raise AmbiguousVideoError(
                f"The video {record_path} could be {list_first_few(best_paths, 4)}. Give more of "
                "its path in the sheet, or keep these folders in stores of their own."
            )
        return best_videos[0]

    def resolve(self, video: str, alias: str | None, path: str | None) -> str | None:
        """Return the id of the available video that a record means, or None if there is none.

        The record's alias is tried only if no video has the base name of `video`.
        """
        if video and (candidates := self._videos_by_base_name.get(_base_name(video))):
            return self._choose_video(video, path or video, candidates)
        if alias and (candidates := self._videos_by_base_name.get(_base_name(alias))):
            return self._choose_video(alias, alias, candidates)
        return None

    def _id_for_record(self, video: str, alias: str | None, path: str | None) -> str:
        """Return the id of a record's video, or a name for it if that video is not available."""
        if video_id := self.resolve(video, alias, path):
            return video_id
        # If another video has this name as its id, the record must not get that video's features.
        if path and video in self._videos_by_base_name.get(_base_name(video), ()):
            return path
        return video

    def with_video_ids(self, table: Table) -> Table:
        """Return the table with each record's video name replaced by the id of that video."""
        mentions = table.combined("video", "alias", "path")
        video_ids = [self._id_for_record(*mention) for mention in mentions.distinct()]

        # Number the ids in the order of the original video codes, which decides the batches.
        _, first_rows = np.unique(mentions.codes, return_index=True)
        mention_order = np.argsort(table.columns["video"].codes[first_rows], kind="stable")
        ordered_ids = dict.fromkeys(video_ids[index] for index in mention_order)
        code_by_id = {video_id: code for code, video_id in enumerate(ordered_ids)}

        code_by_mention = np.array([code_by_id[video_id] for video_id in video_ids])
        values = np.array([to_json(video_id) for video_id in ordered_ids], object)
        video_column = Column(code_by_mention[mentions.codes], values)
        return Table(table.columns | {"video": video_column}, table.attributes)
