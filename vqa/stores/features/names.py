"""Decides which stored video a record means, when videos in several folders share a file name.

Paths here have forward slashes and no file extension. A base name is the last part of a path.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.errors import DamageError, VqaError, list_first_few
from vqa.datasets.records import normalise_video_path, parse_clip_id
from vqa.datasets.source import split_in_name
from vqa.stores.features import nodes, tables
from vqa.stores.features.attributes import is_video_file
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Column, Table, to_json


class AmbiguousVideoError(VqaError):
    """A record's video name fits several videos equally well."""

    def __init__(self, message: str, videos: list[str]) -> None:
        super().__init__(message)
        self.videos = videos


def endings(path: str) -> list[str]:
    """Return a path with ever fewer of its folders: "a/b/c" gives "a/b/c", "b/c" and "c"."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _base_name(path: str) -> str:
    return path.rpartition("/")[2]


def _count_parts(path: str) -> int:
    return path.count("/") + 1


def folder_of(path: str) -> str:
    """Return the lower-case name of the folder that directly holds a path, or "" if it has none."""
    parent = path.lower().rpartition("/")[0]
    return _base_name(parent)


def _are_other_splits(folder: str, other_folder: str) -> bool:
    """Return whether two folders are named after different splits, as train/ and test_clips/."""
    splits = {split_in_name(Path(folder)), split_in_name(Path(other_folder))}
    return len(splits - {None}) == 2


def stored_record_paths(store: Store) -> Iterator[str]:
    """Yield the video paths with folders that the records of all undamaged splits give."""
    for dataset in nodes.children(store.node("records")):
        for split, attributes in tables.readable_splits(store, dataset).items():
            if "path" in attributes["fields"]:
                with suppress(DamageError):
                    column = tables.read_column(store, dataset, split, "path")
                    yield from filter(None, column.distinct())


def record_paths(splits: Iterable[Table]) -> Iterator[str]:
    """Yield the video paths of the records that give a path, and not only a name."""
    for table in splits:
        if "path" in table.columns:
            yield from filter(None, table.columns["path"].distinct())


class StoredVideos:
    """An index of the videos in some feature sets, which can say which file each was read from."""

    def __init__(self, store: Store | None, sets: Iterable[str]) -> None:
        """List the clips in these feature sets by their video. Without a store there are none."""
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
            if provenance and is_video_file(provenance["source"]):
                return dict(provenance["source"])
        return None

    def file_path(self, video: str) -> str | None:
        """Return the path, without its extension, of the file that a video was extracted from."""
        source = self.source(video)
        return normalise_video_path(source["path"]) if source else None


class VideoResolver:
    """Matches the video names in a data set's records to the ids of the available videos."""

    def __init__(
        self,
        videos: Iterable[str],
        place: Callable[[str], str | None],
        splits: Iterable[Table],
        all_record_paths: Iterable[str] = (),
    ) -> None:
        """Index the available video ids, and the video paths that the records mention.

        `place` returns the path of a video's file if it is known. `splits` are all the splits of
        one data set, and `all_record_paths` are the paths in the records of every data set.
        """
        self._file_path_of = cache(lambda video: place(video) or video)
        self._videos = set(videos)
        self._videos_by_base_name = defaultdict[str, list[str]](list)
        for video in sorted(self._videos):
            self._videos_by_base_name[_base_name(video)].append(video)
        self._namesakes_by_ending = cache(self._index_namesakes)

        # Paths are compared in lower case, as Windows does.
        own_paths = {path.lower() for path in record_paths(splits)}
        self._record_folders = {folder_of(path) for path in own_paths}
        self._record_endings = {ending for path in own_paths for ending in endings(path)}
        # Each ending of a path in any data set, with the number of parts of that whole path.
        self._endings_with_depth: set[tuple[str, int]] = set()
        for path in all_record_paths if own_paths else ():
            depth = _count_parts(path)
            self._endings_with_depth.update((ending, depth) for ending in endings(path.lower()))

    def _index_namesakes(self, base_name: str) -> dict[str, list[str]]:
        """Return the videos of one base name, by each lower-case ending of their files' paths."""
        videos_by_ending = defaultdict(list)
        for video in self._videos_by_base_name[base_name]:
            for ending in endings(self._file_path_of(video).lower()):
                videos_by_ending[ending].append(video)
        return videos_by_ending

    def _is_another_video(
        self, record_name: str, record_path: str, file_path: str, shared_parts: int
    ) -> bool:
        """Return whether a file is not the record's video, although their paths end alike.

        The last `shared_parts` parts of `record_path` and `file_path` are equal. Differing folders
        before those prove nothing alone, since annotations may hold another machine's paths. They
        do if they are named after splits, or if records use them to tell videos apart.
        """
        record_depth = _count_parts(record_path)
        if shared_parts >= record_depth:
            return False  # The record's whole path matches.
        if shared_parts < _count_parts(record_name):
            return True  # The file is not in a folder that is part of the video's name.
        if shared_parts >= _count_parts(file_path):
            return False  # No more of the file's folders are known.
        # Step back to the first folder in which the two paths differ.
        file_parts = file_path.lower().split("/")[-shared_parts - 1 :]
        record_folder = record_path.split("/")[-shared_parts - 1]
        if _are_other_splits(file_parts[0], record_folder):
            return True
        if shared_parts == 1 and file_parts[0] in self._record_folders:
            return True  # The file is in a folder that other records name.
        # Another record fits the file better. One of another data set counts only if its path is
        # as deep, since otherwise the two sheets may come from different machines.
        ending = "/".join(file_parts)
        return ending in self._record_endings or (ending, record_depth) in self._endings_with_depth

    def _choose_video(self, record_name: str, record_path: str) -> str | None:
        """Return the video whose file path ends most like `record_path`, or None if none fits.

        Raise AmbiguousVideoError if several videos fit equally well.
        """
        namesakes = self._videos_by_base_name[_base_name(record_name)]
        if len(namesakes) == 1 and "/" not in record_path:
            return namesakes[0]
        videos_by_ending = self._namesakes_by_ending(_base_name(record_name))
        # The endings come longest first, so this finds the longest that some video's path has.
        shared_endings = filter(videos_by_ending.__contains__, endings(record_path.lower()))
        ending = next(shared_endings, None)
        if ending is None:
            return None
        best_videos = videos_by_ending[ending]
        file_path = self._file_path_of(best_videos[0])
        if self._is_another_video(record_name, record_path, file_path, _count_parts(ending)):
            return None
        if len(best_videos) > 1:
            best_paths = map(self._file_path_of, best_videos)
            raise AmbiguousVideoError(
                f"The video {record_path} could be {list_first_few(best_paths, 4)}. Give more of "
                "its path in the sheet, or keep these folders in stores of their own.",
                best_videos,
            )
        return best_videos[0]

    def resolve(self, video: str, alias: str | None, path: str | None) -> str | None:
        """Return the id of the available video that a record means, or None if there is none.

        The record's alias is tried only if no video has the base name of `video`.
        """
        if video and _base_name(video) in self._videos_by_base_name:
            return self._choose_video(video, path or video)
        if alias and _base_name(alias) in self._videos_by_base_name:
            return self._choose_video(alias, alias)
        return None

    def _id_for_record(self, video: str, alias: str | None, path: str | None) -> str:
        """Return the id of a record's video, or a name for it if that video is not available."""
        if video_id := self.resolve(video, alias, path):
            return video_id
        # If another video has this name as its id, the record must not get that video's features.
        name = path if path and video in self._videos else video
        return f"./{name}" if name in self._videos else name

    def with_video_ids(self, table: Table) -> Table:
        """Return the table with each record's video name replaced by the id of that video.

        A column holds each distinct value once as JSON, and a code (an index into those) for each
        record. A mention is one distinct combination of video, alias and path.
        """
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
