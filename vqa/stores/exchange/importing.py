"""`vqa store import`: stores features that were computed elsewhere as a named feature set."""

import dataclasses
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vqa.common.console import say, warn, working
from vqa.common.errors import VideoError, VqaError, list_first_few
from vqa.stores.exchange import folders, frames_and_speech
from vqa.stores.exchange.array_files import NUMPY_SUFFIXES, TORCH_SUFFIXES, open_array_file
from vqa.stores.exchange.exported_records import ExportedRecords, read_records
from vqa.stores.exchange.file_layouts import FileLayout
from vqa.stores.exchange.id_files import IdFile, read_id_file
from vqa.stores.exchange.import_plan import plan_import
from vqa.stores.exchange.import_writer import Imported, ImportWriter, require_valid_ids
from vqa.stores.exchange.reading_rules import require_same_reading
from vqa.stores.exchange.sources import ImportSource
from vqa.stores.features import claims, ledger
from vqa.stores.features.kinds import checked_set_name
from vqa.stores.features.store import Store

__all__ = ["Imported", "import_all_sets", "import_features"]

MIN_FPS = 0.001
MAX_FPS = 100_000


@contextmanager
def _explaining_hdf5_damage(path: Path) -> Iterator[None]:
    """Turn h5py's errors for a damaged file into a VqaError with a remedy."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        raise VqaError(f"{path} is damaged ({error!s:.120}). Copy it again.") from None


@contextmanager
def _open_hdf5(
    path: Path, key: str | None, name: str, ids: IdFile | None
) -> Iterator[ImportSource]:
    """List the videos in an HDF5 file. Their arrays can be loaded during the block.

    `key` is the array or set that the user chose, and `ids` is their file of video ids. `name` is
    the feature set to import into.
    """
    import h5py

    from vqa.stores.exchange.hdf5_files import Hdf5File

    if not (path.is_file() and h5py.is_hdf5(path)):
        problem = "is none of these" if path.exists() else "does not exist"
        raise VqaError(
            f"Give an HDF5 file, a .npy, .npz, .pt or .pth file, or a folder of the latter. {path} "
            f"{problem}."
        )
    with ExitStack() as cleanup:
        with _explaining_hdf5_damage(path):
            file = Hdf5File(cleanup.enter_context(h5py.File(path, "r")), path)
            if file.is_export():
                source = file.list_exported_set(key, name)
            else:
                entries = FileLayout(file, path, key, ids).list_videos()
                source = ImportSource(entries, linked_files=sorted(file.links.linked_files))
        yield source


@contextmanager
def _open_source(
    path: Path, key: str | None, name: str, ids: IdFile | None
) -> Iterator[ImportSource]:
    """List the videos in a folder or a file. Their arrays can be loaded during the block.

    `key` is the array or set that the user chose, and `ids` is their file of video ids. `name` is
    the feature set to import into.
    """
    with ExitStack() as cleanup:
        try:
            with working(f"Listing {path}"):
                if path.is_dir():
                    source = folders.list_folder(path, key, name)
                elif path.is_file() and path.suffix.lower() in (*NUMPY_SUFFIXES, *TORCH_SUFFIXES):
                    file = cleanup.enter_context(open_array_file(path))
                    source = ImportSource(FileLayout(file, path, key, ids).list_videos())
                else:
                    source = cleanup.enter_context(_open_hdf5(path, key, name, ids))
        except VideoError as error:
            raise VqaError(f"Nothing can be imported. {path}: {error}") from None
        if source.exported_kind in ("frames", "speech"):
            entries = frames_and_speech.list_videos(source, path)
            source = dataclasses.replace(source, entries=entries)
        yield _with_ids(source, ids, path) if ids else source


def _with_ids(source: ImportSource, ids: IdFile, path: Path) -> ImportSource:
    """Return the source with each video under the id that the user's --ids gives it."""
    if source.recipe:
        raise VqaError(f"{path} is an export by vqa, which has its own ids. Leave out --ids.")
    videos = ids.videos_of([entry.video for entry in source.entries], path)
    entries = [
        dataclasses.replace(entry, video=video, label=entry.video)
        for entry, video in zip(source.entries, videos, strict=True)
    ]
    return dataclasses.replace(source, entries=entries)


def _check_export_fits_set(source: ImportSource, path: Path, store: Store, name: str) -> None:
    """Refuse an export that adds a video which the stored set would have decoded differently."""
    if source.recipe:  # Only an export by vqa has one.
        new_videos = sorted(source.provenance.keys() - ledger.usable_videos(store, name))
        decoders = {video: source.provenance[video].get("decoder", "") for video in new_videos}
        require_same_reading(str(path), source.recipe, decoders, store.recipe(name) or {})


def _read_exported_records(
    source: ImportSource, path: Path, store: Store | None, *, replace: bool
) -> ExportedRecords | None:
    """Return the questions that an export carries, if any, once they are known to fit the store."""
    if not (source.has_records and source.read_file):
        return None
    records = read_records(source.read_file, path)
    if store:
        records.require_room(store, replace=replace)
    return records


def import_features(
    path: Path,
    name: str,
    target: Path,
    *,
    key: str | None,
    axes: str | None,
    fps: float | None = None,
    ids: Path | None = None,
    replace: bool = False,
    questions: bool = True,
    quiet: bool = False,
) -> Imported:
    """Import the features in a folder or a file into the store `target`, as the set `name`.

    `key` chooses among several arrays, `axes` gives their axis order, `fps` their rows per second,
    and `ids` a file of video ids. With `questions`, those that an export carries are stored too.
    The store is created only once the source has proved to be readable.
    """
    name = checked_set_name(name)
    if fps is not None and not MIN_FPS <= fps <= MAX_FPS:
        raise VqaError(f"--fps is the number of rows in a second, from {MIN_FPS} to {MAX_FPS:,}.")
    id_file = read_id_file(ids) if ids else None
    existing_store = Store.find(target)
    with _open_source(path, key, name, id_file) as source:
        require_valid_ids(source)
        plan = plan_import(source, path, name, existing_store, key, axes, fps)
        # This refuses a name that is kept for another kind, unless the set already has it.
        stored_sets = existing_store.sets() if existing_store else []
        checked_set_name(name, plan.kind, is_new=name not in (*stored_sets, source.exported_name))
        records = None
        if questions:
            records = _read_exported_records(source, path, existing_store, replace=replace)
        store = Store.create(target)
        claims.sweep(store)  # This deletes what killed jobs left behind.
        ledger.drop_damaged_entries(store)
        store.ensure_set(name, plan.recipe, plan.kind)
        _check_export_fits_set(source, path, store, name)
        result = ImportWriter(source, plan, store, replace=replace, quiet=quiet).import_all()
    if records:
        records.write(store)
        if not quiet:
            say(f"Stored the questions of {list_first_few(records.datasets)}.")
    for video, reason in result.failed.items():
        warn(f"Failed: {video}: {reason}")
    return result


def _exported_sets(path: Path) -> list[str]:
    """Return the sets in an export by vqa, or none if `path` is something else."""
    import h5py

    from vqa.stores.exchange.hdf5_files import exported_sets

    if path.is_dir():
        return folders.exported_sets(path)
    if not (path.is_file() and h5py.is_hdf5(path)):
        return []
    with _explaining_hdf5_damage(path), h5py.File(path, "r") as file:
        return exported_sets(file)


def import_all_sets(
    path: Path, target: Path, *, replace: bool = False, questions: bool = True, quiet: bool = False
) -> dict[str, Imported]:
    """Import every set of an export by vqa under its own name. Return the results by set."""
    names = _exported_sets(path)
    if not names:
        problem = "is not an export by vqa" if path.exists() else "does not exist"
        raise VqaError(f"{path} {problem}. To import other features, name their set with --name.")
    results = {}
    for name in names:
        results[name] = import_features(
            path,
            name,
            target,
            key=name,
            axes=None,
            replace=replace,
            questions=questions and name == names[0],
            quiet=quiet,
        )
    return results
