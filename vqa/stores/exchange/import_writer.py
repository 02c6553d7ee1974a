"""Writes imported videos to a store, and keeps them from replacing the features of other files."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vqa.common.console import Progress
from vqa.common.errors import VideoError, VqaError, list_first_few
from vqa.common.files import json_digest
from vqa.datasets.records import MAX_ID_BYTES
from vqa.stores.exchange.import_plan import ImportPlan, load_features
from vqa.stores.exchange.sources import ImportSource, VideoArrays
from vqa.stores.features import ledger
from vqa.stores.features.attributes import Provenance, SourceFile, is_same_file
from vqa.stores.features.kinds import Features, content_hash
from vqa.stores.features.store import Store, comparable_recipe
from vqa.stores.features.timing import Timing, timing_from_seconds


@dataclass(frozen=True)
class Imported:
    """How many videos an import wrote, how many were already stored, and which failed."""

    imported: int
    already_done: int
    failed: dict[str, str]  # video -> reason


def require_valid_ids(source: ImportSource) -> None:
    """Raise VqaError if a video's id cannot name a folder of a store."""
    for entry in source.entries:
        if not 0 < len(entry.video.encode(errors="replace")) <= MAX_ID_BYTES:
            raise VqaError(
                f"A video's id must have 1 to {MAX_ID_BYTES} bytes. Rename {entry.video!r}."
            )


def _state_of(path: Path) -> list[int]:
    """Return a file's size and times, which are a cheap sign of a change."""
    status = path.stat()
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]


def _have_same_source(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """Return whether two provenances have the same file, and the same subtitles or none."""
    keys = ("sha256", "companion")
    return all(first["source"].get(key) == second["source"].get(key) for key in keys)


class ImportWriter:
    """Writes the videos of one source to a store, and skips those that are already there."""

    def __init__(
        self, source: ImportSource, plan: ImportPlan, store: Store, *, replace: bool, quiet: bool
    ) -> None:
        """Prepare an import. `replace` allows it to overwrite features from other files."""
        self.source = source
        self.plan = plan
        self.store = store
        self.replace = replace
        self.quiet = quiet
        self.array_counts = Counter(entry.video for entry in source.entries)
        # An HDF5 file may draw on other files, whose changes count as its own.
        linked_states = [_state_of(path) for path in source.linked_files]
        self.linked_states = [json_digest(linked_states)] if linked_states else []
        failures = ledger.failures(store)
        self.failed_earlier = {video for video in failures if plan.name in failures[video]}

    def import_all(self) -> Imported:
        """Import every video. One that fails is recorded in the ledger, and the rest go on."""
        name = self.plan.name
        entries = self._find_pending_entries()
        ledger.record_inputs(self.store, {*self.array_counts, *self.source.provenance}, [name])
        # An export's provenance lists every video, even one whose arrays have gone missing.
        lost_videos = sorted(self.source.provenance.keys() - self.array_counts.keys())
        failed = dict.fromkeys(lost_videos, "the export has lost its file.")
        imported_count = 0
        with Progress("Importing", total=len(entries), unit="videos", quiet=self.quiet) as progress:
            for entry in entries:
                try:
                    if self._write_if_changed(entry):
                        imported_count += 1
                    if entry.video in self.failed_earlier:
                        ledger.clear_failure(self.store, entry.video, [name])
                except VideoError as error:
                    failed[entry.video] = str(error)
                    ledger.record_failure(self.store, entry.video, [name], str(error))
                progress.advance()
        succeeded_count = len(self.array_counts.keys() - failed.keys())
        return Imported(
            imported=imported_count, already_done=succeeded_count - imported_count, failed=failed
        )

    def _find_pending_entries(self) -> list[VideoArrays]:
        """Return the videos that are new, may have changed, or need repair in the store.

        Raise VqaError, before any video is written, if one would overwrite other features that it
        may not replace.
        """
        pending = []
        clashes = {}
        entries = self.source.entries
        with Progress(
            "Checking the store", total=len(entries), unit="videos", quiet=self.quiet
        ) as progress:
            for entry in entries:
                stored = self.store.attributes(self.plan.name, entry.video)
                if stored is None:
                    pending.append(entry)
                elif self._may_replace(entry, stored):
                    if not (
                        self._is_untouched(entry, stored) and self._needs_no_repair(entry, stored)
                    ):
                        pending.append(entry)
                elif self._contradicts_fps(stored) or not self._has_same_features(entry, stored):
                    clashes[entry.video] = stored
                elif not self._needs_no_repair(entry, stored):
                    pending.append(entry)
                progress.advance()
        if clashes:
            raise self._clash_error(clashes)
        return pending

    def _clash_error(self, clashes: dict[str, Provenance]) -> VqaError:
        """Return the error for videos whose stored features this import may not replace."""
        earlier_file = next(iter(clashes.values()))["source"]["path"]
        return VqaError(
            f"{self.plan.name} already has other features for {list_first_few(clashes)}. They came "
            f"from another file, or were read with other options ({earlier_file}). To keep both, "
            "choose another --name or --store. To discard the stored ones, pass --replace."
        )

    def _may_replace(self, entry: VideoArrays, stored: Provenance) -> bool:
        """Return whether an imported video may overwrite the features that are stored for it.

        It may with --replace, or if it comes from the same file, read with the same options.
        """
        source = stored["source"]
        # "seen" lists the size and times of the imported file, and ends with the options.
        has_same_options = "seen" in source and source["seen"][-1] == self._options(entry)
        is_new_version = has_same_options and is_same_file(source["path"], entry.file)
        return self.replace or (is_new_version and not self._contradicts_fps(stored))

    def _contradicts_fps(self, stored: Provenance) -> bool:
        """Return whether --fps would change the times that a stored video already has."""
        if self.plan.fps is None or "timing" not in stored:
            return False
        return stored["timing"] != Timing(fps=self.plan.fps)

    def _timing(
        self, entry: VideoArrays, row_count: int, stored: Provenance | None
    ) -> Timing | None:
        """Return the times of a video's feature rows, or None if they are unknown.

        They come from --fps, or else an earlier import's --fps, an export, or the files'
        timestamps.
        """
        if self.plan.fps:
            return Timing(fps=self.plan.fps)
        earlier = stored.get("timing") if stored else None
        if earlier and "fps" in earlier and not self.replace:
            return earlier
        if exported := self.source.provenance.get(entry.video):
            return exported.get("timing")
        seconds = entry.load_seconds() if entry.load_seconds else None
        return None if seconds is None else timing_from_seconds(seconds, row_count)

    def _needs_no_repair(self, entry: VideoArrays, stored: Provenance) -> bool:
        """Return whether a stored video has no failure, no duplicate id and no new timing."""
        if entry.video in self.failed_earlier or self.array_counts[entry.video] > 1:
            return False
        timing = self._timing(entry, row_count=stored["shape"][0], stored=stored)
        return timing in (None, stored.get("timing"))

    def _options(self, entry: VideoArrays) -> str:
        """Return all that decides which values of its file a video gets, as one string."""
        return self.plan.options if entry.label is None else f"{self.plan.options} {entry.label}"

    def _file_state(self, entry: VideoArrays) -> list[Any]:
        """Return the size and times of a video's file, and the options that it is read with."""
        return [*_state_of(entry.file), *self.linked_states, self._options(entry)]

    def _is_untouched(self, entry: VideoArrays, stored: Provenance) -> bool:
        """Return whether the file is as it was when it was imported, so it need not be read."""
        source = stored["source"]
        is_same_path = source["path"] == str(entry.file.absolute())
        state_at_import = source.get("seen")
        return is_same_path and state_at_import == self._file_state(entry)

    def _has_same_features(self, entry: VideoArrays, stored: Provenance) -> bool:
        """Read a video's features, and return whether they are those that the store has."""
        try:
            provenance = self._provenance(entry, load_features(entry, self.plan))
        except VideoError:
            return False
        return _have_same_source(provenance, stored)

    def _write_if_changed(self, entry: VideoArrays) -> bool:
        """Store one video's features. Return False if the store already has the same ones."""
        if self.array_counts[entry.video] > 1:
            raise VideoError(f"{self.array_counts[entry.video]} arrays have this id. Keep one.")
        features = load_features(entry, self.plan)
        provenance = self._provenance(entry, features)
        # This is read again, since another job may have stored the video in the meantime.
        stored = self.store.attributes(self.plan.name, entry.video)
        if stored and _have_same_source(provenance, stored):
            if self._needs_no_repair(entry, stored):
                return False
        elif stored and not self._may_replace(entry, stored):
            raise self._clash_error({entry.video: stored})
        if timing := self._timing(entry, len(features.features), stored):
            provenance["timing"] = timing
        self.store.write(self.plan.name, entry.video, features, provenance)
        return True

    def _provenance(self, entry: VideoArrays, features: Features) -> dict[str, Any]:
        """Return the provenance to store: the original one for an export, or else a new one.

        An exported video keeps its original provenance only if its arrays are unchanged.
        """
        sha256 = content_hash(features)
        exported = self.source.provenance.get(entry.video)
        if not exported:
            path = str(entry.file.absolute())
            return {
                "source": SourceFile(path=path, sha256=sha256, seen=self._file_state(entry)),
                "recipe": json_digest(comparable_recipe(self.plan.recipe)),
                "precision": "as imported",
                "decoder": "none",
            }
        hash_at_export = exported.get("content")
        if hash_at_export != sha256:
            raise VideoError(
                "it is not as it was exported. Copy it again; or, to import it as features of "
                "your own, move it away from the export's recipes."
            )
        return {key: value for key, value in exported.items() if key not in ("content", "kind")}
