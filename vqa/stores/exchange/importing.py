"""`vqa store import`: stores features that were computed elsewhere as a named feature set."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqa.common.console import Progress, warn, working
from vqa.common.errors import VideoError, VqaError
from vqa.common.files import json_digest
from vqa.media.limits import MAX_ID_BYTES
from vqa.stores.exchange import arrays, numpy_folders
from vqa.stores.exchange.sources import ImportSource, VideoArrays
from vqa.stores.features import claims, ledger
from vqa.stores.features.attributes import SourceFile
from vqa.stores.features.kinds import Features, Kind, assemble, checked_set_name, content_hash
from vqa.stores.features.store import Recipe, Store, comparable_recipe


@dataclass(frozen=True)
class Imported:
    """How many videos an import wrote, how many were already stored, and which failed."""

    imported: int
    already_done: int
    failed: dict[str, str]  # video -> reason


@dataclass(frozen=True)
class _ImportPlan:
    """How the arrays of one import are read, and the feature set that they become."""

    name: str
    kind: Kind
    recipe: Recipe
    key: str | None
    axes: str  # the axis order in the files
    frame_shape: list[int]  # which every video must have

    @property
    def options(self) -> str:
        """--key and --axes as one string. With other options, a file gives other features."""
        return f"{self.key or ''} {self.axes}"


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


def _require_typical_shape(source: ImportSource, path: Path) -> arrays.Shape:
    """Return the typical shape of the arrays. If none can be read, raise an error that says why."""
    with working(f"Reading a sample of the arrays in {path}"):
        shape = arrays.typical_shape(source.entries)
    if shape is not None:
        return shape
    if source.entries:
        first = source.entries[0]
        try:
            first.load()
        except VideoError as error:
            message = f"Nothing can be imported. {first.file}, {first.video}: {error}"
            raise VqaError(message) from None
    raise VqaError(f"{path} holds no .npy or .npz files, or arrays, that can be read.")


def _choose_axes(source: ImportSource, shape: arrays.Shape, axes: str | None, path: Path) -> str:
    """Return the files' axis order: the store's own for an export, else --axes, else a guess."""
    if source.recipe:
        return arrays.STORED_AXES[len(shape)]
    if not axes:
        return arrays.guess_axes(shape, path)
    arrays.check_axes(axes.lower(), shape)
    return axes.lower()


def _kind_of(source: ImportSource, shape: arrays.Shape) -> Kind:
    """Return "objects" if the source has boxes, "grids" if it has four axes, or else "vectors"."""
    if "boxes" in source.entries[0].parts:
        return "objects"
    return "grids" if len(shape) == 4 else "vectors"


def _plan_import(
    source: ImportSource,
    path: Path,
    name: str,
    store: Store | None,
    key: str | None,
    axes: str | None,
) -> _ImportPlan:
    """Work out the axis order, the kind and the recipe of a set from a sample of its arrays."""
    shape = _require_typical_shape(source, path)
    axes = _choose_axes(source, shape, axes, path)
    frame_shape = arrays.frame_shape(shape, axes)
    stored_recipe = store.usable_recipe(name) if store else None
    if source.recipe:
        recipe = source.recipe
    elif stored_recipe and "imported" in stored_recipe:  # New videos must fit the stored ones.
        recipe = stored_recipe
        frame_shape = stored_recipe["each"]
    else:
        recipe = {"imported": name, "each": frame_shape}
    return _ImportPlan(name, _kind_of(source, shape), recipe, key, axes, frame_shape)


def _load_features(entry: VideoArrays, plan: _ImportPlan) -> Features:
    """Load one video's arrays as a store keeps them. Raise VideoError if they do not fit."""
    features = arrays.to_float16(arrays.to_stored_order(entry.load(), plan.axes))
    frame_shape = arrays.frame_shape(features.shape, arrays.STORED_AXES[features.ndim])
    if frame_shape != plan.frame_shape:
        raise VideoError(
            f"its width changes: a frame is {frame_shape}, and {plan.frame_shape} in the rest of "
            "the set. If time is not the first axis, give --axes."
        )
    parts = {part: load() for part, load in entry.parts.items()}
    try:
        return assemble(plan.kind, parts | {"features": features})
    except (ValueError, KeyError) as error:
        raise VideoError(f"its parts do not fit together ({error}). Export it again.") from None


class _Importer:
    """Writes the videos of one source to a store, and skips those that are already there."""

    def __init__(self, source: ImportSource, plan: _ImportPlan, store: Store) -> None:
        self.source = source
        self.plan = plan
        self.store = store
        self.array_counts = Counter(entry.video for entry in source.entries)
        failures = ledger.failures(store)
        self.failed_earlier = {video for video in failures if plan.name in failures[video]}

    def import_all(self, *, quiet: bool) -> Imported:
        """Import every video. One that fails is recorded in the ledger, and the rest go on."""
        name = self.plan.name
        ledger.record_inputs(self.store, {*self.array_counts, *self.source.provenance}, [name])
        lost_videos = sorted(self.source.provenance.keys() - self.array_counts.keys())
        failed = dict.fromkeys(lost_videos, "the export has lost its file.")
        imported_count = 0
        with Progress("Importing", len(self.source.entries), "videos", quiet=quiet) as progress:
            for entry in self.source.entries:
                try:
                    self._check_id(entry.video)
                    if self._write_if_changed(entry):
                        imported_count += 1
                    if entry.video in self.failed_earlier:
                        ledger.clear_failure(self.store, entry.video, [name])
                except VideoError as error:
                    failed[entry.video] = str(error)
                    ledger.record_failure(self.store, entry.video, [name], str(error))
                progress.advance()
        succeeded_count = len(self.array_counts.keys() - failed.keys())
        return Imported(imported_count, succeeded_count - imported_count, failed)

    def _check_id(self, video: str) -> None:
        """Raise an error if several arrays have this video id, or it cannot name a folder."""
        if self.array_counts[video] > 1:
            raise VideoError(f"{self.array_counts[video]} arrays have this id. Keep one.")
        if not 0 < len(video.encode(errors="replace")) <= MAX_ID_BYTES:
            raise VqaError(f"A video's id must have 1 to {MAX_ID_BYTES} bytes. Rename {video!r}.")

    def _write_if_changed(self, entry: VideoArrays) -> bool:
        """Store one video's features. Return False if the store already has the same ones."""
        status = entry.file.stat()
        file_state = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, self.plan.options]
        path = str(entry.file.absolute())
        stored = self._stored_source(entry.video)
        if stored and stored["path"] == path and stored.get("seen") == file_state:
            return False  # The file has not been touched, so it need not be read.

        features = _load_features(entry, self.plan)
        source_file = SourceFile(path=path, sha256=content_hash(features), seen=file_state)
        provenance = self._provenance(entry.video, source_file)
        if stored and stored["sha256"] == provenance["source"]["sha256"]:
            return False
        if stored and "seen" in stored:
            self._require_same_file_and_options(entry, stored)
        self.store.write(self.plan.name, entry.video, features, provenance)
        return True

    def _stored_source(self, video: str) -> SourceFile | None:
        """Return the file behind a video's stored features, or None if they are absent or bad."""
        if video in self.failed_earlier:
            return None
        provenance = self.store.attributes(self.plan.name, video)
        return provenance["source"] if provenance else None

    def _provenance(self, video: str, source_file: SourceFile) -> dict[str, Any]:
        """Return the provenance to store: the original one for an export, or else a new one.

        An exported video keeps its original provenance only if its arrays are unchanged.
        """
        exported = self.source.provenance.get(video)
        if not exported:
            return {
                "source": source_file,
                "recipe": json_digest(comparable_recipe(self.plan.recipe)),
                "precision": "as imported",
                "decoder": "none",
            }
        if exported.get("content") != source_file["sha256"]:
            raise VideoError(
                "it is not as it was exported. Copy it again; or, to import it as features of "
                "your own, move it away from the export's recipes."
            )
        return {key: value for key, value in exported.items() if key != "content"}

    def _require_same_file_and_options(self, entry: VideoArrays, stored: SourceFile) -> None:
        """Refuse to replace imported features, except by a new version of the same file.

        If the earlier file no longer exists, it is assumed to have been moved.
        """
        earlier_file = Path(stored["path"])
        options_differ = stored["seen"][-1] != self.plan.options
        if options_differ or (earlier_file.exists() and not earlier_file.samefile(entry.file)):
            detail = " with another --key or --axes" if options_differ else ""
            raise VqaError(
                f"{self.plan.name} already has other features for {entry.video}, from "
                f"{earlier_file}{detail}. Choose another --name."
            )


def import_features(
    path: Path, name: str, target: Path, *, key: str | None, axes: str | None, quiet: bool = False
) -> Imported:
    """Import the features in a folder or an HDF5 file into the store `target`, as the set `name`.

    The store is created only once the source has proved to be readable.
    """
    name = checked_set_name(name)
    existing_store = Store.find(target)
    with _open_source(path, key, name) as source:
        plan = _plan_import(source, path, name, existing_store, key, axes)
        checked_set_name(name, plan.kind)  # This refuses a name that is kept for another kind.
        store = Store.create(target)
        claims.sweep(store)
        ledger.drop_damaged_entries(store)
        store.ensure_set(name, plan.recipe, plan.kind)
        result = _Importer(source, plan, store).import_all(quiet=quiet)
    for video, reason in result.failed.items():
        warn(f"Failed: {video}: {reason}")
    return result
