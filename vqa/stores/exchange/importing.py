"""`vqa store import`: stores features that were computed elsewhere as a named feature set."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from vqa.common.console import warn, working
from vqa.common.errors import VqaError
from vqa.stores.exchange import numpy_folders
from vqa.stores.exchange.import_plan import plan_import
from vqa.stores.exchange.import_writer import Imported, ImportWriter, require_valid_ids
from vqa.stores.exchange.reading_rules import require_same_reading
from vqa.stores.exchange.sources import ImportSource
from vqa.stores.features import claims, ledger
from vqa.stores.features.kinds import checked_set_name
from vqa.stores.features.store import Store

__all__ = ["Imported", "import_features"]


@contextmanager
def _open_source(path: Path, key: str | None, name: str) -> Iterator[ImportSource]:
    """List the videos in a folder or an HDF5 file. Their arrays can be loaded during the block."""
    if path.is_dir():
        with working(f"Listing {path}"):
            source = numpy_folders.list_folder(path, key, name)
        yield source
        return

    import h5py

    from vqa.stores.exchange.hdf5_files import Hdf5Reader

    if not (path.is_file() and h5py.is_hdf5(path)):
        problem = "is neither" if path.exists() else "does not exist"
        raise VqaError(f"Give a folder of .npy or .npz files, or an HDF5 file. {path} {problem}.")
    with ExitStack() as cleanup:
        try:
            file = cleanup.enter_context(h5py.File(path, "r"))
            with working(f"Listing {path}"):
                source = Hdf5Reader(file, path, key).list_videos(name)
        except (OSError, RuntimeError, ValueError) as error:
            raise VqaError(f"{path} is damaged ({error!s:.120}). Copy it again.") from None
        yield source


def _check_export_fits_set(source: ImportSource, path: Path, store: Store, name: str) -> None:
    """Refuse an export with a new video that the stored set's recipe would read differently."""
    if source.recipe:
        new_videos = sorted(source.provenance.keys() - ledger.usable_videos(store, name))
        decoders = {video: source.provenance[video].get("decoder", "") for video in new_videos}
        require_same_reading(str(path), source.recipe, decoders, store.recipe(name) or {})


def import_features(
    path: Path,
    name: str,
    target: Path,
    *,
    key: str | None,
    axes: str | None,
    replace: bool = False,
    quiet: bool = False,
) -> Imported:
    """Import the features in a folder or a file into the store `target`, as the set `name`.

    The store is created only once the source has proved to be readable.
    """
    name = checked_set_name(name)
    existing_store = Store.find(target)
    with _open_source(path, key, name) as source:
        require_valid_ids(source)
        plan = plan_import(source, path, name, existing_store, key, axes)
        checked_set_name(name, plan.kind)  # This refuses a name that is kept for another kind.
        store = Store.create(target)
        claims.sweep(store)
        ledger.drop_damaged_entries(store)
        store.ensure_set(name, plan.recipe, plan.kind)
        _check_export_fits_set(source, path, store, name)
        result = ImportWriter(source, plan, store, replace=replace, quiet=quiet).import_all()
    for video, reason in result.failed.items():
        warn(f"Failed: {video}: {reason}")
    return result
