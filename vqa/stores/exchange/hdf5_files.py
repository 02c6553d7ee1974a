"""Finds the features in an HDF5 file, in any of the layouts that researchers publish."""

import json
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from vqa.common.errors import VideoError, VqaError
from vqa.datasets.records import video_id_from_path
from vqa.stores.exchange.export import RECIPES_ATTRIBUTE, SOURCES_ATTRIBUTE
from vqa.stores.exchange.sources import ImportSource, VideoArrays, check_size, choose_key
from vqa.stores.features.kinds import PARTS
from vqa.stores.features.nodes import unescape_name

_NAMES_OF_ID_ARRAYS = ("ids", "id", "video_ids", "video_id", "vids", "names")


def _load_array(file: h5py.File, name: str, row: int | None = None) -> np.ndarray:
    """Read an array, or one row of it. Raise VideoError if it is unreadable or was never written.

    HDF5 returns a fill value for what was never written, which would pass for features.
    """
    try:
        array = file[name]
        check_size(array.nbytes if row is None else array.nbytes // len(array))
        if array.size and not array.id.get_storage_size():
            raise VideoError("its array was never written. Compute it again.")
        if row is None:
            return np.asarray(array[()])
        values = np.asarray(array[row])
        if values.size and (values == array.fillvalue).all():
            raise VideoError("its row was never written. Compute it again.")
        return values
    except (OSError, KeyError, TypeError) as error:
        raise VideoError(f"it cannot be read ({error!s:.120}). Copy the file again.") from None


def _as_video_id(value: object) -> str:
    """Turn a number, bytes or a file name from an HDF5 file into a video id."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return video_id_from_path(text)


class Hdf5Reader:
    """Lists the videos in an open HDF5 file. `key` is the user's --key."""

    def __init__(self, file: h5py.File, path: Path, key: str | None) -> None:
        self.file = file
        self.path = path
        self.key = key
        self.array_names: list[str] = []
        file.visititems(self._note_array)

    def _note_array(self, name: str, node: h5py.HLObject) -> None:
        """Add the node's name to `array_names` if the node is an array and not a group."""
        if hasattr(node, "dtype"):
            self.array_names.append(name)

    def list_videos(self, set_name: str) -> ImportSource:
        """Recognise the file's layout and list its videos. `set_name` is the user's --name."""
        if RECIPES_ATTRIBUTE in self.file.attrs:
            return self._list_exported_set(set_name)
        for name in self.array_names:
            if name.lower() in _NAMES_OF_ID_ARRAYS:
                return self._list_rows_beside_ids(name)
        if any("/" in name for name in self.array_names):
            return self._list_arrays_in_groups()
        return ImportSource([self._entry(name, name) for name in self.array_names])

    def _entry(self, video: object, array_name: str, row: int | None = None) -> VideoArrays:
        """Describe a video whose features are the named array, or one row of that array."""
        load = partial(_load_array, self.file, array_name, row)
        return VideoArrays(_as_video_id(video), self.path, load)

    def _list_exported_set(self, set_name: str) -> ImportSource:
        """List one set of a file that `vqa store export` wrote: --key, or else `set_name`."""
        recipes = json.loads(self.file.attrs[RECIPES_ATTRIBUTE])
        exported_sets = [feature for feature, recipe in recipes.items() if recipe]
        feature = choose_key(exported_sets, self.key, self.path, default=set_name)
        part_names = [part for part in PARTS if f"{feature}_{part}" in self.file]
        provenance = json.loads(self.file.attrs.get(SOURCES_ATTRIBUTE, "{}")).get(feature, {})
        entries = []
        for array_name in self.array_names:
            group, _, name = array_name.partition("/")
            if group != feature:
                continue
            load = partial(_load_array, self.file, array_name)
            parts = {
                part: partial(_load_array, self.file, f"{feature}_{part}/{name}")
                for part in part_names
            }
            video = name if name in provenance else unescape_name(name)
            entries.append(VideoArrays(video, self.path, load, parts))
        return ImportSource(entries, recipes[feature], provenance)

    def _list_rows_beside_ids(self, ids_name: str) -> ImportSource:
        """List a file with one array of video ids, and one array with a row for each video."""
        ids = self.file[ids_name][()].ravel().tolist()
        candidates = [
            name for name in self.array_names if name != ids_name and self.file[name].ndim > 1
        ]
        array_name = choose_key(candidates, self.key, self.path)
        row_count = len(self.file[array_name])
        if row_count != len(ids):
            raise VqaError(
                f"{self.path} has {len(ids):,} ids for {row_count:,} rows of {array_name}. Write "
                "it again with one id for each row."
            )
        return ImportSource([self._entry(video, array_name, row) for row, video in enumerate(ids)])

    def _list_arrays_in_groups(self) -> ImportSource:
        """List a file whose arrays are named either VIDEO/KEY or KEY/VIDEO."""
        pairs = [name.rsplit("/", 1) for name in self.array_names if "/" in name]
        groups = {group for group, _ in pairs}
        members = {member for _, member in pairs}
        if self.key in groups | members:
            groups_are_videos = self.key in members
        else:
            groups_are_videos = len(groups) > len(members)  # There are more videos than keys.

        if groups_are_videos:
            key = choose_key(sorted(members), self.key, self.path)
            arrays = {video: f"{video}/{key}" for video, member in pairs if member == key}
        else:
            key = choose_key(sorted(groups), self.key, self.path)
            arrays = {video: f"{key}/{video}" for group, video in pairs if group == key}
        return ImportSource([self._entry(video, name) for video, name in arrays.items()])
