"""The videos of a job: their ids, the spans that records ask for, and what the store lacks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from vqa.common.console import Progress, warn
from vqa.common.errors import DamageError, VideoError, list_first_few
from vqa.datasets.records import Span, clip_id
from vqa.extract import coverage, namesakes, naming
from vqa.extract.extractors.base import FeatureSpecs
from vqa.extract.replacing import Tables
from vqa.media import discover
from vqa.stores.features import ledger, nodes, tables
from vqa.stores.features.names import StoredVideos, VideoResolver, record_paths
from vqa.stores.features.store import Store

_CHECKING_THREADS = 4  # They hide the latency of a network file system.
_VIDEOS_PER_BLOCK = 256

Datasets = dict[str, dict[str, tables.Table]]  # data set -> split -> its records


@dataclass(frozen=True)
class Video:
    id: str
    path: Path
    # Each span to extract, with the file and row that ask for it. None is the whole video.
    spans: dict[Span | None, str]
    is_new: bool  # The store had no video of this id when the job was planned.

    @property
    def clips(self) -> dict[str, Span | None]:
        """The video's spans, by the clip id under which their features are stored."""
        clips: dict[str, Span | None] = {}
        for span in self.spans:
            start, end = span or (None, None)
            clips[clip_id(self.id, start, end)] = span
        return clips


def match_videos_to_records(
    store: Store | None, paths: Mapping[str, Path], new_tables: Tables, *, replace: bool = False
) -> list[Video]:
    """Give each video file its id in the store, and the spans that records ask for.

    This also prints, for each data set, how many of its records have a video.
    """
    stored = StoredVideos(store, store.sets() if store else ())
    datasets = _datasets_after_writing(store, new_tables)
    path_by_id = naming.assign_ids(paths, stored, replace=replace)
    known_ids = {*stored.members, *path_by_id}
    if not known_ids:
        return []

    def locate(video: str) -> str | None:
        """Return the path of a new or a stored video's file, or None if it is not known."""
        if video in path_by_id:
            return discover.location_of(path_by_id[video])
        return stored.file_path(video)

    changed_datasets = {dataset for dataset, _split in new_tables}
    all_paths = [path for splits in datasets.values() for path in record_paths(splits.values())]
    new_ids = path_by_id.keys() - stored.members.keys()
    spans_by_id: dict[str, dict[Span | None, str]] = defaultdict(dict)
    for dataset, splits in datasets.items():
        if paths or dataset in changed_datasets:
            names = VideoResolver(known_ids, locate, splits.values(), all_paths)
            matches = coverage.measure(splits, names)
            coverage.refuse_new_namesakes(dataset, matches, new_ids)
            for split, table in splits.items():
                if (dataset, split) in new_tables:
                    namesakes.refuse_unextracted_namesakes(table, names, stored, path_by_id)
            coverage.report(dataset, matches, known_ids, may_refuse=dataset in changed_datasets)
            for video, spans in matches.spans_by_video.items():
                spans_by_id[video].update(spans)

    # These ids had a folder added, because a stored video has the plain name.
    if lengthened_ids := sorted(new_ids - paths.keys()):
        warn(
            "The store has other videos of the same names, so these are kept apart: "
            f"{list_first_few(lengthened_ids)}. Annotations must give the folder of either video."
        )
    videos = []
    for video, path in path_by_id.items():
        spans = spans_by_id.get(video) or {None: ""}  # A video without records is taken whole.
        videos.append(
            Video(id=video, path=path.absolute(), spans=spans, is_new=video not in stored.members)
        )
    return videos


def _datasets_after_writing(store: Store | None, new_tables: Tables) -> Datasets:
    """Return the records that the store will hold once `new_tables` are written to it.

    Of a stored split, only the columns that name videos are read. A damaged one is left out.
    """
    datasets: Datasets = {}
    if store is not None:
        for dataset in nodes.children(store.node("records")):
            for split in tables.splits(store, dataset):
                if (dataset, split) not in new_tables:
                    with suppress(DamageError):
                        table = tables.read_video_columns(store, dataset, split)
                        datasets.setdefault(dataset, {})[split] = table
    for (dataset, split), table in new_tables.items():
        datasets.setdefault(dataset, {})[split] = table
    return datasets


def find_pending(store: Store | None, specs: FeatureSpecs, videos: Sequence[Video]) -> list[Video]:
    """Return the videos that one of the feature sets lacks, or on which one of them failed."""
    if store is None or not videos:
        return list(videos)
    failures = ledger.failures(store)

    def is_pending(video: Video) -> bool:
        """Return whether a wanted feature set failed on the video, or lacks one of its clips."""
        failed_sets = {name for clip in video.clips for name in failures.get(clip, ())}
        if failed_sets.intersection(specs):
            return True
        return bool(find_missing_features(store, specs, video, verify_checksums=False))

    def keep_pending(block: Sequence[Video]) -> list[Video]:
        return list(filter(is_pending, block))

    starts = range(0, len(videos), _VIDEOS_PER_BLOCK)
    blocks = [videos[start : start + _VIDEOS_PER_BLOCK] for start in starts]
    pending = []
    with (
        Progress("Checking the store", total=len(videos), unit="videos") as progress,
        ThreadPoolExecutor(_CHECKING_THREADS) as pool,
    ):
        for block, pending_in_block in zip(blocks, pool.map(keep_pending, blocks), strict=True):
            pending += pending_in_block
            progress.advance(len(block))
    return pending


def find_missing_features(
    store: Store, specs: FeatureSpecs, video: Video, *, verify_checksums: bool
) -> dict[str, list[str]]:
    """Return, by clip id, the feature sets that lack the clip or hold an older version of it.

    With `verify_checksums`, stored features are read, and damaged ones count as missing.
    """
    file = _VideoFile(video.path, specs)

    def is_missing(name: str, clip: str) -> bool:
        """Return whether the feature set `name` lacks the clip, or has a stale or damaged copy."""
        attributes = store.attributes(name, clip)
        if attributes is None or not file.matches(name, attributes["source"]):
            return True
        return verify_checksums and bool(store.find_damage(name, clip))

    missing = {}
    for clip in video.clips:
        if names := [name for name in specs if is_missing(name, clip)]:
            missing[clip] = names
    return missing


class _VideoFile:
    """A video on disk, whose change stamp and hashes are each computed at most once."""

    def __init__(self, path: Path, specs: FeatureSpecs) -> None:
        self.path = path
        # In Python 3.11, `cached_property` would let only one thread hash a file at a time.
        self.stamp = cache(lambda: discover.change_stamp(path))
        self.sha256 = cache(lambda: discover.content_hash(path))
        self.companion_hash = cache(lambda set_name: specs[set_name].companion_hash(path))

    def matches(self, set_name: str, source: Mapping[str, Any]) -> bool:
        """Return whether the file and its companion are still those that a set records as `source`.

        The video is hashed only if its size or times have changed.
        """
        try:
            if source.get("companion") != self.companion_hash(set_name):
                return False
            if source.get("stamp") == self.stamp():
                return True
            return not self.path.is_fifo() and source["sha256"] == self.sha256()
        except (OSError, VideoError):
            return False
