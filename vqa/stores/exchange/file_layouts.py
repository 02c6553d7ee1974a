"""Finds the videos in one file that holds many, in any of the layouts that researchers publish."""

import re
from functools import partial
from pathlib import Path

from vqa.common.errors import VqaError, list_first_few
from vqa.datasets.records import video_id_from_path
from vqa.stores.exchange.array_files import ArrayFile
from vqa.stores.exchange.companions import find_timestamps, load_seconds, without_companions
from vqa.stores.exchange.id_files import ID_COLUMN_NAMES, IdFile, as_text
from vqa.stores.exchange.sources import VideoArrays, choose_key

# A file with more arrays than this has one for each video, whatever their names.
_MAX_TABLES = 8
_NAME_OF_FEATURES = re.compile(
    r".*(feat|embed).*|data|rgb|flow|audio|motion|appearance|arr_\d", re.IGNORECASE
)


class FileLayout:
    """Lists the videos in an open file. `key` and `ids` are the user's --key and --ids.

    A table is an array with a row for each video.
    """

    def __init__(self, file: ArrayFile, path: Path, key: str | None, ids: IdFile | None) -> None:
        self.file = file
        self.path = path
        self.key = key
        self.ids = ids

    def list_videos(self) -> list[VideoArrays]:
        """Recognise the file's layout, and return its videos under the names that it gives them.

        The layouts are: one array with a row for each video, with or without an array of ids;
        groups of arrays; or an array for each video. `self.key` is the array that the user chose.
        """
        names = self.file.names
        for name in names:
            if name.lower() in ID_COLUMN_NAMES and len(self.file.shape(name)) <= 2:
                return self._list_rows_beside_ids(name)
        if self.key in names:
            return self._list_rows_without_ids([self.key])
        if any("/" in name for name in names):
            return self._list_arrays_in_groups()
        return self._list_arrays({name: name for name in without_companions(names)}, {})

    def _entry(
        self, video: str, name: str, times_name: str | None, row: int | None = None
    ) -> VideoArrays:
        """Describe how to load one video, without loading it yet.

        `name` and `times_name` are the file's arrays of features and of timestamps. If `row` is
        given, the video is that row of each.
        """
        load = partial(self.file.load, name, row)
        if times_name is None:
            return VideoArrays(video=video, file=self.path, load=load)
        # The name, such as "timestamps_ms", tells the unit.
        unit_name = find_timestamps(times_name.split("/"))
        assert unit_name is not None
        seconds = partial(load_seconds, unit_name, partial(self.file.load, times_name, row))
        return VideoArrays(video=video, file=self.path, load=load, load_seconds=seconds)

    def _list_rows(self, name: str, videos: list[str]) -> list[VideoArrays]:
        """List the videos of the array `name`, which has one row for each of `videos`."""
        times_name = find_timestamps(self.file.names)
        # Timestamps are of use only if they too have a row for each video.
        if times_name and self.file.shape(times_name)[:1] != (len(videos),):
            times_name = None
        return [self._entry(video, name, times_name, row) for row, video in enumerate(videos)]

    def _choose_table(self, names: list[str]) -> str:
        tables = [name for name in without_companions(names) if len(self.file.shape(name)) > 1]
        return choose_key(tables, self.key, self.path)

    def _list_rows_beside_ids(self, ids_name: str) -> list[VideoArrays]:
        """List the videos of a file with an array of ids, and features with a row for each id."""
        own_ids = [as_text(value) for value in self.file.load(ids_name).ravel().tolist()]
        name = self._choose_table([name for name in self.file.names if name != ids_name])
        row_count = self.file.shape(name)[0]
        if row_count != len(own_ids):
            raise VqaError(
                f"{self.path} has {len(own_ids):,} ids for {row_count:,} rows of {name}. Write "
                "it again with one id for each row."
            )
        # A list from --ids is ambiguous, unless the file's own ids are just the row numbers.
        if self.ids and self.ids.is_list and own_ids != [str(row) for row in range(row_count)]:
            raise VqaError(
                f"{self.path} has ids of its own ({list_first_few(own_ids, 3)}), so the list in "
                f"{self.ids.path} could follow them or the rows. Give --ids a mapping between "
                "those ids and the videos, or leave it out."
            )
        return self._list_rows(name, [video_id_from_path(video) for video in own_ids])

    def _list_rows_without_ids(self, names: list[str]) -> list[VideoArrays]:
        """List the videos of an array with a row for each, where the file has no video ids.

        The array is chosen among `names`. Its rows are named by number, and the user's --ids file
        must translate those.
        """
        if self.ids is None:
            shapes = list_first_few(f"{name} {self.file.shape(name)}" for name in names)
            raise VqaError(
                f"{self.path} holds {shapes}, and does not say which video each row is. Give "
                "--ids FILE, with one video id on a line for each row. If each array is one "
                "video, list the arrays' names in that file."
            )
        name = self._choose_table(names)
        row_count = self.file.shape(name)[0]
        self.ids.require_enough_for(row_count, self.path)
        return self._list_rows(name, [str(row) for row in range(row_count)])

    def _list_arrays_in_groups(self) -> list[VideoArrays]:
        """List the videos of a file whose arrays are named either VIDEO/KEY or KEY/VIDEO.

        A key is a kind of array, such as "rgb" or "timestamps". `self.key` is the one that the user
        chose, if any.
        """
        pairs = [name.rsplit("/", 1) for name in self.file.names if "/" in name]
        groups = {group for group, _ in pairs}
        members = {member for _, member in pairs}
        if self.key in groups | members:
            groups_are_videos = self.key in members
        elif find_timestamps(groups | members):
            groups_are_videos = find_timestamps(members) is not None
        else:
            groups_are_videos = len(groups) > len(members)  # There are more videos than keys.

        names_by_key: dict[str, dict[str, str]] = {}
        for group, member in pairs:
            video, key = (group, member) if groups_are_videos else (member, group)
            names_by_key.setdefault(key, {})[video] = f"{group}/{member}"
        key = choose_key(sorted(without_companions(names_by_key)), self.key, self.path)
        times_key = find_timestamps(names_by_key)
        return self._list_arrays(names_by_key[key], names_by_key[times_key] if times_key else {})

    def _list_arrays(self, names: dict[str, str], times_names: dict[str, str]) -> list[VideoArrays]:
        """List the videos of a file that seems to have an array for each.

        `names` and `times_names` map each video to its array of features and of timestamps. If the
        arrays prove to have a row for each video instead, those rows are listed.
        """
        user_named_them = self.ids is not None and self.ids.can_name(list(names))
        if not user_named_them and self._look_like_tables(names):
            return self._list_rows_without_ids(list(names.values()))
        return [
            self._entry(video_id_from_path(video), name, times_names.get(video))
            for video, name in names.items()
        ]

    def _look_like_tables(self, names: dict[str, str]) -> bool:
        """Return whether these arrays each have a row for every video, and are not one video each.

        `names` maps each supposed video to its array. Such tables are few. They have the names of
        features, or they are equally long and each have a shape of their own, whereas the videos of
        a set have one width.
        """
        if not 0 < len(names) <= _MAX_TABLES:
            return False
        named_as_features = [bool(_NAME_OF_FEATURES.fullmatch(video)) for video in names]
        if self.ids is not None or all(named_as_features):
            return True
        shapes = [self.file.shape(name) for name in names.values()]
        if len({shape[:1] for shape in shapes}) > 1:
            return False
        are_all_different = len(set(shapes)) == len(shapes)
        return any(named_as_features) or (are_all_different and max(map(len, shapes)) > 2)
