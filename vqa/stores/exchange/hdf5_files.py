"""Reads the arrays of an HDF5 file, and lists the videos of one that vqa exported."""

import json
from functools import partial
from pathlib import Path

import h5py
import numpy as np

from vqa.common.errors import VideoError, VqaError
from vqa.stores.exchange.array_files import ArrayFile
from vqa.stores.exchange.export import RECIPES_ATTRIBUTE, SOURCES_ATTRIBUTE
from vqa.stores.exchange.exported_records import INDEX_FILE
from vqa.stores.exchange.hdf5_links import LinkChecker, was_written
from vqa.stores.exchange.sources import (
    ImportSource,
    VideoArrays,
    check_size,
    choose_key,
    exported_set_names,
)
from vqa.stores.features.kinds import PARTS
from vqa.stores.features.nodes import unescape_name

MAX_NAMES_OF_A_GROUP = 16  # Links to links can give a small file billions of names.


def _has_gaps(array: h5py.Dataset) -> bool:
    """Return whether an array is virtual, and some part of it has no source."""
    if not array.is_virtual:
        return False
    selections = [source.vspace for source in array.virtual_sources()]
    return bool(sum(selection.get_select_npoints() for selection in selections) < array.size)


def exported_sets(file: h5py.File) -> list[str]:
    """Return the sets in a file that `vqa store export` wrote. Any other file has none."""
    return exported_set_names(json.loads(file.attrs.get(RECIPES_ATTRIBUTE, "{}")))


class Hdf5File(ArrayFile):
    """An open HDF5 file, with the arrays that its links lead to."""

    def __init__(self, file: h5py.File, path: Path) -> None:
        """Check that the file's links stay in its folder, and list the names of all its arrays."""
        self.file = file
        self.path = path
        self.names = []
        self.links = LinkChecker(path)
        self.links.check_links(file)
        self._visit_counts: dict[h5py.Group, int] = {}
        self._list_group(file["/"], "", ancestors=[])

    def _list_group(self, group: h5py.Group, prefix: str, ancestors: list[h5py.Group]) -> None:
        """Add the names of the arrays in a group and its subgroups to `names`."""
        if group in ancestors:  # The links form a cycle.
            return
        self._visit_counts[group] = self._visit_counts.get(group, 0) + 1
        if self._visit_counts[group] > MAX_NAMES_OF_A_GROUP:
            raise VqaError(
                f"{self.path} has over {MAX_NAMES_OF_A_GROUP} links to the group {prefix}. Write "
                "it again without them."
            )
        for name in group:
            node = group.get(name)
            if node is None:
                raise VqaError(
                    f"In {self.path}, the link {prefix}{name} leads to nothing. Copy the file "
                    "again, with those that it links to."
                )
            if isinstance(node, h5py.Group):
                self._list_group(node, f"{prefix}{name}/", [*ancestors, group])
            elif isinstance(node, h5py.Dataset):
                self.links.check_array(node)
                self.names.append(f"{prefix}{name}")

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(self.file[name].shape or ())

    def load(self, name: str, row: int | None = None) -> np.ndarray:
        """Read an array, or one row of it. Raise VideoError if it is unreadable or was not written.

        HDF5 returns a fill value for what was never written, which would pass for features.
        """
        try:
            array = self.file[name]
            check_size(array.nbytes if row is None else array.nbytes // len(array))
            if not was_written(array) or (row is None and _has_gaps(array)):
                raise VideoError("its array was never written. Compute it again.")
            if row is None:
                return np.asarray(array[()])
            values = np.asarray(array[row])
            if values.size and (values == array.fillvalue).all():
                raise VideoError("its row was never written. Compute it again.")
            return values
        except (OSError, KeyError, TypeError) as error:
            raise VideoError(f"it cannot be read ({error!s:.120}). Copy the file again.") from None

    def is_export(self) -> bool:
        """Return whether `vqa store export` wrote the file."""
        return RECIPES_ATTRIBUTE in self.file.attrs

    def _read_exported_file(self, name: str) -> bytes:
        """Read one of an export's JPEG or JSON files, which are kept as arrays of bytes."""
        return self.load(name).tobytes()

    def list_exported_set(self, key: str | None, set_name: str) -> ImportSource:
        """List the videos of one feature set in a file that `vqa store export` wrote.

        The set is `key` (the user's --key), or else the only one, or else `set_name`.
        """
        recipes = json.loads(self.file.attrs[RECIPES_ATTRIBUTE])
        feature = choose_key(exported_set_names(recipes), key, self.path, default=set_name)
        # A set's other arrays, such as its boxes, are in groups like SET_boxes.
        part_names = [part for part in PARTS if f"{feature}_{part}" in self.file]
        provenance = json.loads(self.file.attrs.get(SOURCES_ATTRIBUTE, "{}")).get(feature, {})
        entries = []
        for array_name in self.names:
            group, _, name = array_name.partition("/")
            if group != feature:
                continue
            load = partial(self.load, array_name)
            parts = {part: partial(self.load, f"{feature}_{part}/{name}") for part in part_names}
            # An export escapes its ids only if one of them is a folder of another.
            video = name if name in provenance else unescape_name(name)
            entries.append(VideoArrays(video=video, file=self.path, load=load, parts=parts))
        return ImportSource(
            entries=entries,
            recipe=recipes[feature],
            provenance=provenance,
            exported_name=feature,
            read_file=self._read_exported_file,
            has_records=INDEX_FILE in self.file,
        )
