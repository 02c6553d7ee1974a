"""Finds the features in a folder that has numpy or torch files for each video."""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.errors import VideoError, VqaError, list_first_few
from vqa.common.files import walk
from vqa.datasets.records import normalise_accents, video_id_from_path
from vqa.stores.exchange.array_files import (
    NUMPY_SUFFIXES,
    TORCH_SUFFIXES,
    UNNAMED,
    open_array_file,
)
from vqa.stores.exchange.companions import (
    COMPANION_NAMES,
    UNITS_BY_TIMESTAMP_NAME,
    find_timestamps,
    load_seconds,
    without_companions,
)
from vqa.stores.exchange.export import RECIPES_FILE, SOURCES_FILE
from vqa.stores.exchange.exported_records import INDEX_FILE
from vqa.stores.exchange.sources import ImportSource, VideoArrays, choose_key, exported_set_names
from vqa.stores.features.kinds import PARTS

# Files with these endings show that a folder's files are named VIDEO_KEY.
_TELLING_KEYS = (*COMPANION_NAMES, "flow")
_NO_KEY = ""


def _load_array(path: Path, key: str | None = None) -> np.ndarray:
    """Read the only array of a file, or the one that `key` names."""
    with open_array_file(path) as file:
        if file.names == [UNNAMED]:
            return file.load(UNNAMED)
        names = file.names if key else without_companions(file.names)
        return file.load(choose_key(names, key, path, default=UNNAMED))


def _load_own_seconds(path: Path) -> np.ndarray | None:
    """Return the timestamps that a file holds beside its features, or None if it has none."""
    with suppress(VideoError), open_array_file(path) as file:
        if name := find_timestamps(file.names):
            return load_seconds(name, partial(file.load, name))
    return None


def _read_optional_json(path: Path) -> dict[str, Any]:
    """Return the JSON object in a file, or an empty dict if there is no such file."""
    if not path.is_file():
        return {}
    try:
        return dict(json.loads(path.read_bytes()))
    except (ValueError, TypeError) as error:
        raise VqaError(f"{path} is damaged ({error}). Copy it again, or export again.") from None


def _find_array_files(root: Path) -> list[Path]:
    """Return the numpy and torch files in a folder and its subfolders."""
    paths = (folder / name for folder, _, file_names in walk(root) for name in file_names)
    return [path for path in paths if path.suffix.lower() in (*NUMPY_SUFFIXES, *TORCH_SUFFIXES)]


def exported_sets(folder: Path) -> list[str]:
    """Return the sets in a folder that `vqa store export` wrote. Any other folder has none."""
    return exported_set_names(_read_optional_json(folder / RECIPES_FILE))


def _read_exported_file(export_folder: Path, name: str) -> bytes:
    """Read one of an export's JPEG or JSON files. Raise VideoError if it is lost."""
    if not (export_folder / name).is_file():
        raise VideoError(f"the export has lost its file {name}.")
    return (export_folder / name).read_bytes()


def _list_exported_set(export_folder: Path, feature: str) -> ImportSource:
    """List one feature set of a folder that `vqa store export` wrote."""
    # A set's other arrays, such as its boxes, are in folders like SET_boxes.
    part_folders = {part: export_folder / f"{feature}_{part}" for part in PARTS}
    part_folders = {part: folder for part, folder in part_folders.items() if folder.is_dir()}
    entries = []
    for path in _find_array_files(export_folder / feature):
        relative_path = path.relative_to(export_folder / feature)
        video = normalise_accents(relative_path.with_suffix("").as_posix())
        parts = {
            part: partial(_load_array, folder / relative_path)
            for part, folder in part_folders.items()
        }
        entries.append(
            VideoArrays(video=video, file=path, load=partial(_load_array, path), parts=parts)
        )
    return ImportSource(
        entries,
        recipe=_read_optional_json(export_folder / RECIPES_FILE)[feature],
        provenance=_read_optional_json(export_folder / SOURCES_FILE).get(feature, {}),
        exported_name=feature,
        read_file=partial(_read_exported_file, export_folder),
    )


def _find_keys_in_names(stems: list[str]) -> set[str]:
    """Return the endings (keys) of files named VIDEO_KEY: rgb and fps for kite_rgb and kite_fps.

    The result is empty unless most of the files are named so, since ids have underscores too.
    """
    # Endings such as _fps and _flow show which video ids there are.
    videos = {
        stem.removesuffix(f"_{key}")
        for stem in stems
        for key in _TELLING_KEYS
        if stem.endswith(f"_{key}")
    }
    keys = []
    for stem in stems:
        video = stem
        # Drop endings until a known video id is left.
        while video and video not in videos:
            video = video.rpartition("_")[0]
        if video:
            keys.append(stem.removeprefix(video).removeprefix("_"))
    return set(keys) if 2 * len(keys) > len(stems) else set()


def _video_with_key(path: Path, key: str) -> str | None:
    """Return the video of a file named VIDEO_KEY, VIDEO.KEY, VIDEO-KEY or VIDEO/KEY, or None."""
    if path.stem == key:
        return path.absolute().parent.name
    for separator in "_.-":
        if path.stem.endswith(separator + key):
            return path.stem.removesuffix(separator + key)
    return None


def _files_with_key(files: list[Path], key: str) -> dict[Path, str]:
    """Return the files whose names end in a key, each with its video."""
    return {path: video for path in files if (video := _video_with_key(path, key))}


def _choose_files(files: list[Path], key: str | None, folder: Path) -> dict[Path, str]:
    """Return the files that hold the wanted features, each with its video.

    Files may be named VIDEO_KEY, as kite_rgb and kite_fps. `key` is the ending that the user chose
    with --key, such as "rgb".
    """
    if key and (chosen := _files_with_key(files, key)):
        return chosen
    keys = _find_keys_in_names([path.stem for path in files])
    feature_keys = sorted(without_companions(keys))
    if feature_keys and _NO_KEY not in keys:
        return _files_with_key(files, choose_key(feature_keys, key, folder))
    # The features are in the files without an ending, so leave out those such as VIDEO_fps.
    endings = tuple(f"_{other_key}" for other_key in keys - {_NO_KEY})
    return {path: path.stem for path in files if not path.stem.endswith(endings)}


def _refuse_videos_in_several_folders(video_by_file: dict[Path, str]) -> None:
    """Raise VqaError if a video has files in two folders, which then hold different features."""
    folders_by_video = defaultdict(set)
    for path, video in video_by_file.items():
        folders_by_video[video_id_from_path(video)].add(str(path.parent))
    for folders in folders_by_video.values():
        if len(folders) > 1:
            raise VqaError(
                f"The same videos are in {list_first_few(sorted(folders))}. Import each of these "
                "folders under its own --name. If each folder is one video's, give the name of "
                "its file of features as --key."
            )


def _describe_video(
    video: str, path: Path, key: str | None, files_by_stem: dict[Path, Path]
) -> VideoArrays:
    """Describe how to load a video's features, and any timestamps beside or within their file.

    `key` is the user's --key: either the ending of the file's name, or an array in the file.
    `files_by_stem` has all the folder's files, by their paths without extensions.
    """
    is_key_in_name = key is not None and _video_with_key(path, key) is not None
    load = partial(_load_array, path, None if is_key_in_name else key)
    # An .npy file holds one array, so it has no timestamps within it.
    seconds = None if path.suffix.lower() == ".npy" else partial(_load_own_seconds, path)
    # Beside VIDEO/KEY.npy, the timestamps are in VIDEO/timestamps.npy or the like. Beside any
    # other file, they are in VIDEO_timestamps.npy.
    video_has_own_folder = path.stem == key
    prefix = "" if video_has_own_folder else f"{video}_"
    for name in UNITS_BY_TIMESTAMP_NAME:
        if times_file := files_by_stem.get(path.parent / f"{prefix}{name}"):
            seconds = partial(load_seconds, name, partial(_load_array, times_file))
    return VideoArrays(video=video_id_from_path(video), file=path, load=load, load_seconds=seconds)


def list_folder(folder: Path, key: str | None, set_name: str) -> ImportSource:
    """List the features in an export by vqa, in one set's folder of an export, or in any folder.

    In an export, `key` chooses the set, and defaults to `set_name`. Elsewhere it chooses the files
    whose names end in it, or else an array within each file.
    """
    if sets := exported_sets(folder):
        source = _list_exported_set(folder, choose_key(sets, key, folder, default=set_name))
        has_records = (folder / INDEX_FILE).exists() or (folder / "records").exists()
        return replace(source, has_records=has_records)

    absolute = folder.absolute()
    if absolute.name in exported_sets(absolute.parent):
        return _list_exported_set(absolute.parent, absolute.name)

    files = _find_array_files(folder)
    video_by_file = _choose_files(files, key, folder)
    _refuse_videos_in_several_folders(video_by_file)
    files_by_stem = {path.with_suffix(""): path for path in files}
    return ImportSource(
        [_describe_video(video, path, key, files_by_stem) for path, video in video_by_file.items()]
    )
