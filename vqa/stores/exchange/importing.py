"""`vqa store import`: features from elsewhere become a named set, a video at a time."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.console import Progress, warn
from vqa.common.errors import VideoError, VqaError
from vqa.common.files import digest
from vqa.media.limits import MAX_ID_BYTES
from vqa.stores.exchange import shared_files
from vqa.stores.exchange.shared_files import Entry, Shared
from vqa.stores.features import claims, ledger
from vqa.stores.features.kinds import Features, Kind, assemble, content_hash, set_name
from vqa.stores.features.store import Recipe, Store, identity

# Time, clips (k), frames, height, width and channels, in the order in which they are stored.
AXES = ("tc", "kfc", "thwc")
SAMPLED = 15
_HALF_LEAST, _HALF_MOST = float(np.finfo(np.float16).tiny), float(np.finfo(np.float16).max)


@dataclass(frozen=True)
class Imported:
    imported: int
    already_done: int
    failed: dict[str, str]  # video -> reason


def _usual_shape(entries: list[Entry]) -> tuple[int, ...] | None:
    """The first array may be the odd one, so several are asked."""
    shapes = []
    for entry in entries[:: max(1, len(entries) // SAMPLED)]:
        with suppress(VideoError):
            shapes.append(np.atleast_2d(entry.load()).shape)
    kinds = Counter((len(shape), shape[-1]) for shape in shapes)
    return max(shapes, key=lambda shape: kinds[len(shape), shape[-1]], default=None)


def _axes(given: str | None, shape: tuple[int, ...], path: Path) -> str:
    if given:
        if sorted(given) not in map(sorted, AXES) or len(given) != len(shape):
            raise VqaError(
                f"--axes needs a letter for each axis of {shape}: tc (time, channels), kfc (clips, "
                "frames, channels) or thwc (time, height, width, channels), in any order."
            )
        return given
    if len(shape) > 4:
        raise VqaError(f"The arrays in {path} have {len(shape)} axes, {shape}. Pool them to four.")
    if len(shape) == 4 and shape[2] == shape[3] < shape[1]:
        warn(f"Reading {shape} as time, channels, height and width. --axes says otherwise.")
        return "tchw"
    return AXES[len(shape) - 2]


def _arranged(array: np.ndarray, axes: str) -> np.ndarray:
    if (array := np.atleast_2d(array)).ndim != len(axes):
        raise VideoError(f"its shape is {array.shape}, and the others have {len(axes)} axes.")
    order = next(one for one in AXES if len(one) == len(axes))
    return array.transpose([axes.index(letter) for letter in order])


def _each(shape: tuple[int, ...]) -> list[int]:
    """What every frame of a set shares."""
    return list(shape[1:] if len(shape) == 4 else shape[-1:])


def _as_half(array: np.ndarray) -> np.ndarray:
    if array.dtype.kind not in "biuf" or not array.size:
        raise VideoError(f"it holds no numbers ({array.dtype}, {array.shape}). Compute it again.")
    if not np.isfinite(array).all():
        raise VideoError("it holds values that are not finite. Compute it again.")
    largest = max(float(array.max()), -float(array.min()))
    if largest > _HALF_MOST or (0 < largest < _HALF_LEAST and array.dtype != np.float16):
        raise VideoError(
            f"its values reach {largest:.3g}, which float16 cannot hold. Scale the set."
        )
    return np.ascontiguousarray(array, np.float16)


class _Import:
    def __init__(
        self,
        shared: Shared,
        path: Path,
        name: str,
        store: Store | None,
        key: str | None,
        axes: str | None,
    ) -> None:
        self.shared, self.name = shared, name
        pinned = store.usable_recipe(name) if store else None
        shape = _usual_shape(shared.entries)
        if shape is None:
            with suppress(IndexError):
                self._explain(shared.entries[0])
            raise VqaError(f"{path} holds no .npy or .npz files, or arrays, that can be read.")
        self.axes = AXES[len(shape) - 2] if shared.recipe else _axes(axes, shape, path)
        self.each = _each(_arranged(np.broadcast_to(0, shape), self.axes).shape)
        self.how = f"{key or ''} {self.axes}"  # Read otherwise, one file gives other features.
        boxed = "boxes" in shared.entries[0].parts
        self.kind: Kind = "objects" if boxed else "grids" if len(shape) == 4 else "vectors"
        self.recipe: Recipe = shared.recipe or {"imported": name, "each": self.each}
        if pinned and "imported" in pinned and not shared.recipe:
            self.recipe, self.each = pinned, pinned["each"]

    @staticmethod
    def _explain(entry: Entry) -> None:
        try:
            entry.load()
        except VideoError as error:
            raise VqaError(
                f"Nothing can be imported. {entry.file}, {entry.video}: {error}"
            ) from None

    def _value(self, entry: Entry) -> Features:
        features = _as_half(_arranged(entry.load(), self.axes))
        if _each(features.shape) != self.each:
            raise VideoError(
                f"its width changes: a frame is {_each(features.shape)}, and {self.each} in the "
                "rest of the set. If time is not the first axis, give --axes."
            )
        parts = {part: load() for part, load in entry.parts.items()}
        try:
            return assemble(self.kind, parts | {"features": features})
        except (ValueError, KeyError) as error:
            raise VideoError(f"its parts do not fit together ({error}). Export it again.") from None

    def _provenance(self, entry: Entry, content: str, seen: list[Any]) -> dict[str, Any]:
        if exported := self.shared.sources.get(entry.video):
            if exported.get("content") != content:
                raise VideoError(
                    "it is not as it was exported. Copy it again; or, to import it as features of "
                    "your own, move it away from the export's recipes."
                )
            return {key: value for key, value in exported.items() if key != "content"}
        source = {"path": str(entry.file.absolute()), "sha256": content, "seen": seen}
        recipe = digest(identity(self.recipe))
        return {"source": source, "recipe": recipe, "precision": "as imported", "decoder": "none"}

    def _refuse_namesake(self, entry: Entry, earlier: Path, how: str) -> None:
        """Only a new version of the same array may take its place."""
        if how != self.how or (earlier.exists() and not earlier.samefile(entry.file)):
            flags = " with another --key or --axes" if how != self.how else ""
            raise VqaError(
                f"{self.name} already has other features for {entry.video}, from {earlier}{flags}. "
                "Choose another --name."
            )

    def one(self, store: Store, entry: Entry, *, failed_before: bool) -> bool:
        """Whether there was anything to write."""
        if len(entry.video.encode(errors="replace")) > MAX_ID_BYTES or not entry.video:
            raise VqaError(f"Names have 1 to {MAX_ID_BYTES} bytes. Rename {entry.video!r}.")
        status = entry.file.stat()
        seen = [status.st_size, status.st_mtime_ns, status.st_ctime_ns, self.how]
        old = None if failed_before else store.attributes(self.name, entry.video)
        if old and (old["source"]["path"], old["source"].get("seen")) == (
            str(entry.file.absolute()),
            seen,
        ):
            return False
        value = self._value(entry)
        provenance = self._provenance(entry, content_hash(value), seen)
        if old and old["source"]["sha256"] == provenance["source"]["sha256"]:
            return False
        if old and "seen" in old["source"]:
            self._refuse_namesake(entry, Path(old["source"]["path"]), old["source"]["seen"][-1])
        store.write(self.name, entry.video, value, provenance)
        return True


def import_features(
    path: Path, name: str, target: Path, *, key: str | None, axes: str | None, quiet: bool = False
) -> Imported:
    name, existing = set_name(name), Store.find(target)
    with shared_files.opened(path, key, name) as shared:
        job = _Import(shared, path, name, existing, key, axes and axes.lower())
        set_name(name, job.kind)
        store = Store.create(target)
        claims.sweep(store)
        ledger.drop_damaged_entries(store)
        store.pin(name, job.recipe, job.kind)
        counts = Counter(entry.video for entry in shared.entries)
        ledger.record_inputs(store, {*counts, *shared.sources}, [name])
        earlier, imported = ledger.failures(store), 0
        failed = dict.fromkeys(
            sorted(shared.sources.keys() - counts.keys()), "the export has lost its file."
        )
        with Progress("Importing", len(shared.entries), "videos", quiet=quiet) as bar:
            for entry in shared.entries:
                try:
                    if counts[entry.video] > 1:
                        raise VideoError(f"{counts[entry.video]} arrays have this id. Keep one.")
                    again = name in earlier.get(entry.video, ())
                    imported += job.one(store, entry, failed_before=again)
                    if again:
                        ledger.clear_failure(store, entry.video, [name])
                except VideoError as error:
                    failed[entry.video] = str(error)
                    ledger.record_failure(store, entry.video, [name], str(error))
                bar.advance()
    for video, reason in failed.items():
        warn(f"Failed: {video}: {reason}")
    return Imported(imported, len(counts.keys() - failed.keys()) - imported, failed)
