"""Finds the features in a folder of .npy or .npz files. No pickle is ever loaded."""

import json
import zipfile
import zlib
from collections import defaultdict
from functools import partial
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from vqa.common.errors import VideoError, VqaError, list_first_few
from vqa.common.files import walk
from vqa.datasets.records import normalise_accents, video_id_from_path
from vqa.stores.exchange.export import RECIPES_FILE, SOURCES_FILE
from vqa.stores.exchange.sources import ImportSource, VideoArrays, check_size, choose_key
from vqa.stores.features.kinds import PARTS

# What numpy raises for a file that is cut short, is damaged or holds a pickle.
_NUMPY_ERRORS = (
    ValueError,
    EOFError,
    OSError,
    KeyError,
    zipfile.BadZipFile,
    zlib.error,
    TokenError,
)


def _read_from_archive(archive: np.lib.npyio.NpzFile, key: str | None, path: Path) -> np.ndarray:
    """Read the chosen array of an .npz file, after checking its uncompressed size."""
    name = choose_key(archive.files, key, path, default="features")
    assert archive.zip is not None
    members = [member for member in archive.zip.infolist() if Path(member.filename).stem == name]
    check_size(max(member.file_size for member in members))
    return archive[name]


def _load_array(path: Path, key: str | None = None) -> np.ndarray:
    """Read an .npy file, or one array of an .npz file. Raise VideoError if it cannot be read."""
    try:
        opened = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(opened, np.ndarray):
            check_size(opened.nbytes)
            return np.array(opened)
        with opened:
            return _read_from_archive(opened, key, path)
    except _NUMPY_ERRORS as error:
        raise VideoError(
            f"it is not a complete array of numbers, and pickles are not loaded ({error!s:.120}). "
            "Save it again with numpy.save."
        ) from None


def _read_optional_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty dict if there is no such file."""
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise VqaError(f"{path} is damaged ({error}). Copy it again, or export again.") from None


def _find_numpy_files(root: Path) -> list[Path]:
    """Return the .npy and .npz files in a folder and its subfolders."""
    paths = (folder / name for folder, _, file_names in walk(root) for name in file_names)
    return [path for path in paths if path.suffix.lower() in (".npy", ".npz")]


def _list_exported_set(export_folder: Path, feature: str) -> ImportSource:
    """List one feature set of a folder that `vqa store export` wrote."""
    part_folders = {part: export_folder / f"{feature}_{part}" for part in PARTS}
    part_folders = {part: folder for part, folder in part_folders.items() if folder.is_dir()}
    entries = []
    for path in _find_numpy_files(export_folder / feature):
        relative_path = path.relative_to(export_folder / feature)
        video = normalise_accents(relative_path.with_suffix("").as_posix())
        parts = {
            part: partial(_load_array, folder / relative_path)
            for part, folder in part_folders.items()
        }
        entries.append(VideoArrays(video, path, partial(_load_array, path), parts))
    return ImportSource(
        entries,
        recipe=_read_optional_json(export_folder / RECIPES_FILE)[feature],
        provenance=_read_optional_json(export_folder / SOURCES_FILE).get(feature, {}),
    )


def _refuse_videos_in_several_folders(files: list[Path]) -> None:
    """Raise VqaError if a video has files in two folders, which then hold different features."""
    folders_by_video = defaultdict(set)
    for path in files:
        folders_by_video[video_id_from_path(path.stem)].add(str(path.parent))
    for folders in folders_by_video.values():
        if len(folders) > 1:
            raise VqaError(
                f"The same videos are in {list_first_few(sorted(folders))}. Import each of these "
                "folders under its own --name."
            )


def list_folder(folder: Path, key: str | None, set_name: str) -> ImportSource:
    """List the features in an export by vqa, in one set's folder of an export, or in any folder.

    In an export, `key` chooses the set, and defaults to `set_name`. Elsewhere it chooses an array
    within each .npz file.
    """
    recipes = _read_optional_json(folder / RECIPES_FILE)
    if exported_sets := [feature for feature, recipe in recipes.items() if recipe]:
        return _list_exported_set(folder, choose_key(exported_sets, key, folder, default=set_name))

    absolute = folder.absolute()
    if _read_optional_json(absolute.parent / RECIPES_FILE).get(absolute.name):
        return _list_exported_set(absolute.parent, absolute.name)

    files = _find_numpy_files(folder)
    _refuse_videos_in_several_folders(files)
    return ImportSource(
        [
            VideoArrays(video_id_from_path(path.stem), path, partial(_load_array, path, key))
            for path in files
        ]
    )
