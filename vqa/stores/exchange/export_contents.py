"""What an export holds, whatever its file format."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np

from vqa.common.console import Progress, warn, working
from vqa.common.errors import VqaError
from vqa.stores.exchange import frames_and_speech
from vqa.stores.exchange.exported_records import record_files
from vqa.stores.exchange.public_paths import PublicPaths, SetProvenance, recipe_without_folders
from vqa.stores.features import ledger, nodes, tables
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.kinds import Features, arrays_of, content_hash
from vqa.stores.features.names import stored_record_paths
from vqa.stores.features.speech import Speech
from vqa.stores.features.store import Store

Member = tuple[str, np.ndarray | bytes]  # a name in the export, and an array or a file's content


class ExportContents:
    """The features, recipes and provenance of some sets, and perhaps the store's questions."""

    def __init__(
        self, store: Store, features: Sequence[str], *, questions: bool, quiet: bool
    ) -> None:
        """List the usable videos of these sets, and warn if any stored video is left out."""
        if questions and not tables.datasets(store):
            raise VqaError(
                f"{store.path} holds no questions. Add them with `vqa extract --annotations "
                "PATH`, or export without --questions."
            )
        self.store = store
        self.questions = questions
        self.quiet = quiet
        self.items = [
            (feature, video)
            for feature in features
            for video in sorted(ledger.usable_videos(store, feature))
        ]
        if not self.items:
            raise VqaError(
                f"{store.path} holds no {' or '.join(features)}. Run `vqa extract` first."
            )
        stored_count = sum(len(store.videos(feature)) for feature in features)
        if stored_count > len(self.items):
            warn(
                f"{stored_count - len(self.items):,} arrays are stale or damaged, and are left "
                "out. See `vqa store info`."
            )
        self.recipes = {name: recipe_without_folders(store.recipe(name)) for name in features}
        self._provenance: dict[str, SetProvenance] = {feature: {} for feature in features}

    @cached_property
    def _public_paths(self) -> PublicPaths:
        """The shortener of paths. It must not be used before all the features have been read."""
        return PublicPaths(self._provenance.values(), stored_record_paths(self.store))

    def provenance(self) -> dict[str, SetProvenance]:
        """Return the provenance by set and then by video, once `read_members` has finished."""
        return {
            feature: self._public_paths.shorten_provenance(by_video)
            for feature, by_video in self._provenance.items()
        }

    def has_id_that_is_a_folder(self) -> bool:
        """Return whether one video's id, such as kitchen, is a folder of another's: kitchen/001."""
        videos = {video for _, video in self.items}
        folders = {str(folder) for video in videos for folder in PurePosixPath(video).parents}
        return not videos.isdisjoint(folders)

    def read_members(self, *, escape_ids: bool = False) -> Iterator[Member]:
        """Yield each array and file of the export, and note the videos' provenance meanwhile."""
        with Progress(
            "Exporting", total=len(self.items), unit="arrays", quiet=self.quiet
        ) as progress:
            for feature, video in self.items:
                value, provenance = self.store.read_with_provenance(feature, video)
                self._provenance[feature][video] = {
                    **provenance,
                    "kind": self.store.kind(feature),
                    "content": content_hash(value),  # An import checks the arrays against it.
                }
                yield from _members_of(feature, video, value, escape_ids=escape_ids)
                progress.advance()
        if self.questions:
            with working("Exporting the questions"):
                yield from record_files(self.store, self._public_paths)


def _members_of(feature: str, video: str, value: Features, *, escape_ids: bool) -> Iterator[Member]:
    """Yield the arrays or files that hold one video's features.

    Features are named SET/VIDEO. A video's other arrays are named like SET_boxes/VIDEO.
    """
    if isinstance(value, StoredFrames | Speech):
        yield from frames_and_speech.files_of(feature, video, value).items()
        return
    name = nodes.escape_name(video) if escape_ids else video
    for part, array in arrays_of(value).items():  # "features", "boxes" and so on
        group = feature if part == "features" else f"{feature}_{part}"
        yield f"{group}/{name}", array
