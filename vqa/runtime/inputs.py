"""The features that a run or an evaluation reads: which they are, and that they do not change."""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np

from vqa.common.console import Progress
from vqa.common.errors import VqaError, list_first_few
from vqa.common.files import json_digest
from vqa.common.process import is_first_process
from vqa.datasets.records import SPAN_MARK, parse_clip_id
from vqa.stores.features import ledger, tables
from vqa.stores.features.attributes import is_video_file
from vqa.stores.features.frames import StoredFrames
from vqa.stores.features.kinds import Features, Grids
from vqa.stores.features.names import StoredVideos, VideoResolver, stored_record_paths
from vqa.stores.features.stamps import Stamps, file_of, stamp_of
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table
from vqa.tasks import view_planning
from vqa.tasks.feature_view import FeatureView
from vqa.tasks.resampling import with_imported_times
from vqa.tasks.video_reader import VideoReader

METADATA_THREADS = 4  # They hide the latency of a network file system.


class StoredVideo(NamedTuple):
    """What the store records about one video in one feature set."""

    stamp: str  # It changes whenever the features do.
    shape: tuple[int, ...]
    precision: str
    decoder: str  # It also names the reading rules that changed the frames.
    from_video_file: bool  # False if the features were imported


class MissingVideos(NamedTuple):
    """The records of one split whose videos have no features. Runs hash these three values."""

    records: int
    total_records: int
    videos: list[str]


class RunInputs:
    """The records of some splits, matched with their videos' features in a store.

    `sets` maps the name that the run has for each feature set to its name in this store. It is
    empty for a blind run, in which every record counts as having its video.
    """

    def __init__(
        self,
        store: Store,
        dataset: str,
        sets: Mapping[str, str],
        by_split: Mapping[str, Table],
        *,
        allow_missing: bool,
    ) -> None:
        """Match each record with its video's features, and refuse missing ones unless allowed."""
        self.store = store
        self.sets = dict(sets)
        self.by_split = self._with_stored_video_ids(dataset, by_split) if sets else dict(by_split)
        self.available = self._find_available_videos() if sets else None
        self.missing = self._find_missing_videos()
        if self.missing and not allow_missing:
            raise VqaError(_explain_missing_videos(store, list(sets.values()), self.missing))
        # By the run's name for the feature set, and then by video.
        self.stored_videos = {name: self._describe_videos(name) for name in sets}

    def _find_available_videos(self) -> set[str]:
        """The videos and spans that have usable features in every one of the sets."""
        clips = {clip for table in self.by_split.values() for clip in table.clips.values_in_use()}
        usable_by_set = []
        for name in self.sets.values():
            usable = ledger.usable_clips(self.store, name, clips)
            if not usable:
                raise VqaError(
                    f"{self.store.path} has no {name}. Run `vqa extract --videos DIR --features "
                    f"{name}`, or train on the text alone with --blind."
                )
            usable_by_set.append(usable)
        return set.intersection(*usable_by_set)

    def _with_stored_video_ids(
        self, dataset: str, by_split: Mapping[str, Table]
    ) -> dict[str, Table]:
        """The splits, with each record's video called by the id that it has in the store.

        Names are resolved in view of all of the data set's splits, and not only of those given.
        """
        stored = StoredVideos(self.store, self.sets.values())
        all_splits = [
            tables.read_video_columns(self.store, dataset, split)
            for split in tables.splits(self.store, dataset)
        ]
        all_paths = stored_record_paths(self.store)
        resolver = VideoResolver(stored.members, stored.file_path, all_splits, all_paths)
        return {split: resolver.with_video_ids(table) for split, table in by_split.items()}

    def _find_missing_videos(self) -> dict[str, MissingVideos]:
        """For each split with records whose videos have no features, count and name them."""
        missing = {}
        for split, table in self.by_split.items():
            lacks_video = ~self.has_video(table)
            if lacks_video.any():
                affected = table.take(lacks_video)
                missing[split] = MissingVideos(
                    records=int(lacks_video.sum()),
                    total_records=len(table),
                    videos=affected.clips.values_in_use(),
                )
        return missing

    def _describe_videos(self, name: str) -> dict[str, StoredVideo]:
        """Read the metadata of each video that the splits use, in one feature set."""
        videos = self.videos(self.by_split)
        describe = partial(_describe_video, self.store, self.sets[name])
        progress = Progress(
            f"Checking {name}", total=len(videos), unit="videos", quiet=not is_first_process()
        )
        described = {}
        with ThreadPoolExecutor(METADATA_THREADS) as pool, progress:
            for video, description in zip(videos, pool.map(describe, videos), strict=True):
                described[video] = description
                progress.advance()
        return described

    def has_video(self, table: Table) -> np.ndarray:
        """For each record, whether its video has features."""
        available = self.available
        return table.clips.map(lambda video: available is None or video in available, bool)

    def videos(self, splits: Iterable[str]) -> list[str]:
        """The sorted ids of these splits' videos that have features. A blind run has none."""
        named = {video for split in splits for video in self.by_split[split].clips.values_in_use()}
        return sorted(named & (self.available or set()))

    def count_silent_videos(self, split: str) -> dict[str, int]:
        """Count the split's videos without sound, and without speech, if the run reads those.

        The keys are those of a result's `coverage`.
        """
        videos = self.videos([split])
        silent_by_key: dict[str, set[str]] = {}
        for name, stored in self.stored_videos.items():
            kind = self.store.kind(self.sets[name])
            if kind in ("sound", "speech"):
                silent = silent_by_key.setdefault(f"videos_without_{kind}", set())
                silent.update(video for video in videos if stored[video].shape[0] == 0)
        return {key: len(silent) for key, silent in silent_by_key.items()}

    def stamps(self, splits: Iterable[str]) -> Stamps:
        """By feature set, each of these splits' videos' stamp, which changes if its features do."""
        videos = self.videos(splits)
        return {
            name: {video: stored[video].stamp for video in videos}
            for name, stored in self.stored_videos.items()
        }

    def training_stamps(self) -> Stamps:
        """The stamps of the videos that decide the weights: those of train and val."""
        return self.stamps(split for split in ("train", "val") if split in self.by_split)

    def video_files_digest(self, split: str) -> str | None:
        """A digest of the split's video files, or None if any is missing or was never a file."""
        videos = self.videos([split])
        if not videos or split in self.missing:
            return None
        for stored in self.stored_videos.values():
            if all(stored[video].from_video_file for video in videos):
                return json_digest(sorted({file_of(stored[video].stamp) for video in videos}))
        return None

    @property
    def _leading_split(self) -> str:
        """The split that decides the features' shape and precision: train, if there is one."""
        return "train" if "train" in self.by_split else next(iter(self.by_split))

    def feature_precision(self) -> str | None:
        """The precision at which the first training video was extracted; None for imports."""
        table = self.by_split[self._leading_split]
        records_with_video = table.take(self.has_video(table))
        first_video = records_with_video[0].clip
        for stored in self.stored_videos.values():
            if stored[first_video].from_video_file:
                return stored[first_video].precision
        return None

    def plan_view(self, frames: int) -> FeatureView:
        """Plan the view that brings each video's stored features to the model's input shape.

        `frames` is the number of time steps to resample to, or 0 to keep the stored number.
        """
        videos = self.videos([self._leading_split])
        kinds, recipes, shapes, pooled_widths = {}, {}, {}, {}
        for name, stored_name in self.sets.items():
            kinds[name] = self.store.kind(stored_name)
            recipes[name] = self.store.recipe(stored_name) or {}
            shapes[name] = [self.stored_videos[name][video].shape for video in videos]
            first = self.store.read(stored_name, videos[0])
            if isinstance(first, StoredFrames):  # Their stored shape counts bytes.
                shapes[name] = [first.seconds.shape]
            if isinstance(first, Grids) and first.pooled is not None:
                pooled_widths[name] = first.pooled.shape[-1]
        return view_planning.plan_view(kinds, recipes, shapes, pooled_widths, frames)

    def reader(self, view: FeatureView | None, cache_gb: float) -> VideoReader | None:
        """Return the reader through which a task gets its videos. A blind model gets None."""
        return None if view is None else VideoReader(view, self.read, cache_gb)

    def read(self, name: str, video: str) -> Features:
        """Read one video's features, and refuse them if they have changed since the job began."""
        features, provenance = self.store.read_with_provenance(self.sets[name], video)
        at_start = self.stored_videos[name].get(video)
        if at_start and at_start.stamp != stamp_of(provenance):
            raise VqaError(
                f"The {name} of video {video} changed in {self.store.path} while they were in use. "
                "Run the same command again to see what that means for this run."
            )
        return with_imported_times(features, provenance)


def _describe_video(store: Store, feature_set: str, video: str) -> StoredVideo:
    """Read what the store records about one video's features, such as their shape."""
    attributes = store.attributes(feature_set, video)
    if attributes is None:  # The video seems damaged. Reading it raises an error that says how.
        features, provenance = store.read_with_provenance(feature_set, video)
        attributes = {**provenance, "shape": features.features.shape}
    return StoredVideo(
        stamp=stamp_of(attributes),
        shape=tuple(attributes["shape"]),
        precision=attributes["precision"],
        decoder=attributes.get("decoder", ""),
        from_video_file=is_video_file(attributes["source"]),
    )


def _explain_spans_without_rows(store: Store, name: str, clips: Sequence[str]) -> str | None:
    """Explain why some clips have no features although their whole videos were imported.

    A clip may be a span, a part of a video, which takes the rows of the set `name` that lie in its
    time. That fails if the rows have no times, or the span is outside them. Returns None if neither
    is the cause.
    """
    untimed, outside = [], []
    for clip in clips:
        video, span = parse_clip_id(clip)
        whole = store.attributes(name, video) if span else None
        if whole and "timing" not in whole:
            untimed.append(clip)
        elif whole and not store.attributes(name, clip):
            outside.append(clip)
    if untimed:
        return (
            f"{len(untimed):,} spans ({list_first_few(untimed, 3)}) cannot be cut from {name}, "
            "which was imported without the times of its rows. Repeat `vqa store import PATH "
            f"--name {name}` with --fps RATE, the number of rows in a second. Or, to use whole "
            "videos, repeat `vqa extract --annotations FILE` with --no-spans."
        )
    if outside:
        return (
            f"{len(outside):,} spans ({list_first_few(outside, 3)}) lie outside the time that the "
            f"rows of {name} cover. Mend those records, or import again with the right --fps and "
            "--replace, or pass --allow-missing to go on without them."
        )
    return None


def _explain_missing_videos(
    store: Store, sets: Sequence[str], missing: Mapping[str, MissingVideos]
) -> str:
    """The message for records whose videos have no features, with the likeliest remedy."""
    videos = sorted({video for gap in missing.values() for video in gap.videos})
    failed = len(set(videos) & set(ledger.failures(store)))
    affected = ", ".join(
        f"{gap.records:,} of {gap.total_records:,} in {split}" for split, gap in missing.items()
    )
    imported_sets = [name for name in sets if "imported" in (store.usable_recipe(name) or {})]
    for name in imported_sets:
        if explanation := _explain_spans_without_rows(store, name, videos):
            return f"{explanation} Records affected: {affected}."
    verb = "import" if len(imported_sets) == len(sets) else "extract"
    message = (
        f"{len(videos):,} videos have no {' or no '.join(sets)} ({failed:,} failed, "
        f"{len(videos) - failed:,} not {verb}ed): {list_first_few(videos)}. Records affected: "
        f"{affected}. {verb.capitalize()} them, or pass --allow-missing to go on without them. "
        "Their test questions then count as wrong."
    )
    if verb == "extract" and any(SPAN_MARK in video for video in videos):
        return f"{message} For spans, run `vqa extract --videos DIR` after storing the sheet."
    # A spreadsheet drops the leading zeros of an id, and may change its case.
    stored_ids = {video.lower().lstrip("0"): video for video in store.videos(sets[0])}
    for video in videos:
        similar = stored_ids.get(video.lower().lstrip("0"), video)
        if similar != video:
            return f"{message} The store has {similar}: did a spreadsheet turn it into {video}?"
    return message
