"""What a job has to do: which videos it has, which parts of them are asked for, and are lacking."""

import zlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from vqa.common.errors import DamageError, VqaError
from vqa.datasets.records import split_clip
from vqa.extract import coverage, naming
from vqa.extract.annotations import Tables
from vqa.extract.cluster import worker
from vqa.extract.cluster.worker import Video
from vqa.media.discover import place_of
from vqa.stores.features import ledger, nodes, tables
from vqa.stores.features.names import Names, Stored
from vqa.stores.features.store import Store


def in_shard(name: str, shard: tuple[int, int]) -> bool:
    """By the name alone, so that jobs agree even if files arrive between their starts."""
    return zlib.crc32(name.encode(errors="surrogateescape")) % shard[1] == shard[0]


def _datasets(store: Store | None, read: Tables) -> dict[str, dict[str, tables.Table]]:
    """As they will be once `read` is written. A damaged split asks for nothing."""
    found: dict[str, dict[str, tables.Table]] = {}
    for dataset in nodes.children(store.node("records")) if store else ():
        assert store is not None
        for split in tables.splits(store, dataset):
            with suppress(DamageError):
                if (dataset, split) not in read:
                    found.setdefault(dataset, {})[split] = tables.naming(store, dataset, split)
    for (dataset, split), table in read.items():
        found.setdefault(dataset, {})[split] = table
    return {name: splits for name, splits in found.items() if splits}


def survey(store: Store | None, found: Mapping[str, Path], read: Tables) -> dict[str, Video]:
    """The videos by id, each with the spans that records ask for. Says how many have a video."""
    stored, datasets = Stored(store, store.sets() if store else ()), _datasets(store, read)
    every = (table for splits in datasets.values() for table in splits.values())
    hints = (
        p for table in every if "path" in table.columns for p in table.columns["path"].distinct()
    )
    paths = naming.assign(found, stored, filter(None, hints))
    videos = {
        video: Video(video, path.absolute(), {}, video not in stored.members)
        for video, path in paths.items()
    }
    known = {*stored.members, *paths}

    def place(video: str) -> str | None:
        return place_of(paths[video]) if video in paths else stored.place(video)

    for dataset, splits in datasets.items() if known else ():
        if (fresh := any(name == dataset for name, _ in read)) or found:
            own = coverage.measure(splits, Names(known, place, splits.values()))
            kind = next(iter(splits.values())).attributes["kind"]
            coverage.announce(dataset, kind, own, known, fresh=fresh)
            for video in own.asked.keys() & videos.keys():
                videos[video].spans.update(own.asked[video])
    for one in videos.values():
        if not one.spans:
            one.spans[None] = ""
    return videos


def plan(store: Store | None, features: list[str], videos: Mapping[str, Video]) -> list[Video]:
    """The videos that need work."""
    if store is None:
        return list(videos.values())
    failed = ledger.failures(store)

    def needs_work(video: Video) -> bool:
        if any(set(features) & set(failed.get(clip, ())) for clip in video.clips):
            return True
        return bool(worker.missing(store, features, video, deep=False))

    listed = list(videos.values())
    # Threads hide the latency of a network file system.
    with ThreadPoolExecutor(4) as pool:
        blocks = (listed[start : start + 256] for start in range(0, len(listed), 256))
        found = pool.map(lambda block: list(filter(needs_work, block)), blocks)
        return [video for block in found for video in block]


def forget_spans(store: Store, features: list[str], videos: Mapping[str, Video]) -> None:
    """A span that failed, and that no record asks for any more, is no longer a failure."""
    for clip in ledger.failures(store):
        video, span = split_clip(clip)
        if span and video in videos and span not in videos[video].spans:
            for name in features:
                nodes.remove(store.path, store.node(name, clip))
            ledger.clear_failure(store, clip, features)


def check_precision(store: Store, features: list[str], precision: str) -> None:
    """Asking for exact features must not quietly accept rounded ones."""
    if precision != "fp32":
        return
    for feature in features:
        for video in store.videos(feature):
            stored = (store.attributes(feature, video) or {}).get("precision", precision)
            if stored != precision:
                raise VqaError(
                    f"{store.path} has another recipe for {feature}: precision was {stored}, now "
                    f"{precision}. Use --precision auto, or another --name."
                )
