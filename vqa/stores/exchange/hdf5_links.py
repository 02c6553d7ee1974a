"""Checks that the links and virtual data sets of an HDF5 file lead to files in its own folder.

HDF5 would follow them to any file of this machine, and reads a missing source as zeros.
"""

import os
from pathlib import Path

import h5py

from vqa.common.errors import VqaError


class LinkChecker:
    """Checks the file that the user named, and each file that it leads to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path.absolute().parent.resolve()
        self.linked_files: set[Path] = set()
        self._checked_sources: set[tuple[Path, str]] = set()

    def check_links(self, file: h5py.File) -> None:
        """Raise VqaError if an HDF5 file links to a file that is missing or outside its folder.

        This must come before any link is followed.
        """
        external_names = []

        def note_link(name: bytes, info: h5py.h5l.LinkInfo) -> None:
            if info.type == h5py.h5l.TYPE_EXTERNAL:
                external_names.append(name)

        file.id.links.visit(note_link, info=True)
        for name in external_names:
            file_name, _ = file.id.links.get_val(name)
            self._check_linked_file(self._find_file(os.fsdecode(file_name), file))

    def check_array(self, array: h5py.Dataset) -> None:
        """Raise VqaError if an HDF5 array draws on a file that is missing or outside the folder."""
        for raw_file, _offset, _size in array.external or ():
            self.linked_files.add(self._require_in_folder(Path(raw_file).absolute()))
        if not array.is_virtual:
            return
        for source in array.virtual_sources():
            path = Path(array.file.filename)
            if source.file_name != ".":  # "." means the array's own file.
                path = self._find_file(source.file_name, array.file)
                self._check_linked_file(path)
            self._check_virtual_source(path, source.dset_name)

    def _check_linked_file(self, path: Path) -> None:
        """Record a linked file and check its own links, unless that was already done."""
        if path.resolve() not in self.linked_files:
            self.linked_files.add(path.resolve())
            with h5py.File(path, "r") as file:
                self.check_links(file)

    def _check_virtual_source(self, path: Path, name: str) -> None:
        """Check that an array which a virtual data set draws on exists, and was written."""
        if (path.resolve(), name) in self._checked_sources:
            return
        self._checked_sources.add((path.resolve(), name))
        with h5py.File(path, "r") as file:
            array = file.get(name)
            if not isinstance(array, h5py.Dataset) or not was_written(array):
                raise VqaError(
                    f"{self.path} needs {name} from {path}, which lacks it. Copy it again."
                )
            self.check_array(array)

    def _find_file(self, name: str, referring_file: h5py.File) -> Path:
        """Return the file that HDF5 opens for a link, after checking that it is in the folder.

        If an absolute path does not exist, HDF5 looks for its name beside the referring file.
        """
        folder = Path(referring_file.filename).absolute().parent
        path = folder / name
        if Path(name).is_absolute() and not path.exists():
            path = folder / path.name
        self._require_in_folder(path)
        return path

    def _require_in_folder(self, path: Path) -> Path:
        """Return a file's real path. Raise VqaError if it is elsewhere, or does not exist."""
        real_path = path.resolve()
        if not real_path.is_relative_to(self.folder):
            raise VqaError(
                f"{self.path} links to {real_path}, which is outside its folder and is not read. "
                "Import that file itself, or write the link again to a copy in the folder."
            )
        if not real_path.is_file():
            raise VqaError(f"{self.path} links to {path}, which is missing. Copy it there.")
        return real_path


def was_written(array: h5py.Dataset) -> bool:
    """Return whether an array has storage. A virtual one has none of its own, and counts too."""
    return bool(not array.size or array.is_virtual or array.id.get_storage_size())
