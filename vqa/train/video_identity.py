"""Telling videos apart by their content, so that a copy under another name counts as the same."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from vqa.common.console import working
from vqa.common.files import json_digest
from vqa.common.process import is_first_process
from vqa.runtime.inputs import METADATA_THREADS
from vqa.stores.features.attributes import is_video_file
from vqa.stores.features.names import AmbiguousVideoError, StoredVideos, VideoResolver
from vqa.stores.features.stamps import file_of, stamp_of
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table


@dataclass(frozen=True)
class Identity:
    """What tells one video from another. Two identities are equal if their contents are."""

    # The hash of the video's file; or the hash of each imported array; or else of its name.
    content: frozenset[str]
    name_hash: str = field(compare=False)  # of the store's path and the video's id
    has_file: bool = field(compare=False)

    def hashes_to_record(self) -> frozenset[str]:
        """The hashes by which a run remembers this video.

        Without a file, its content changes as feature sets are added, so its name is kept too.
        """
        return self.content if self.has_file else self.content | {self.name_hash}

    def is_among(self, recorded_hashes: frozenset[str]) -> bool:
        """Whether a run that recorded these hashes has met this video."""
        return self.content <= recorded_hashes or self.name_hash in recorded_hashes


# By split, and then by the name that the split's records give the video.
Identities = dict[str, dict[str, Identity]]


def _identify_video(store: Store, stored: StoredVideos, store_path: str, video: str) -> Identity:
    """Identify a video by its file, if any of its features were extracted from one.

    Otherwise it is identified by all of its imported arrays together, because one feature set
    alone may be equal for different videos, as the sound features of silent ones are.
    """
    name_hash = json_digest([store_path, video])
    import_hashes = set()
    for feature_set, clip in stored.members.get(video, ()):
        provenance = store.attributes(feature_set, clip)
        if provenance is None:
            continue
        content_hash = file_of(stamp_of(provenance))
        source_is_video_file = is_video_file(provenance["source"])
        if source_is_video_file:
            return Identity(frozenset([content_hash]), name_hash, has_file=True)
        import_hashes.add(content_hash)
    return Identity(frozenset(import_hashes or [name_hash]), name_hash, has_file=False)


def _find_video_ids(table: Table, resolver: VideoResolver) -> dict[str, str]:
    """Map each video name in the table to its id in the store, or else to its path or name."""
    video_ids = {}
    for name, alias, path in table.combined("video", "alias", "path").values_in_use():
        stored_id = None
        with suppress(AmbiguousVideoError):  # A run that reads the features will report it.
            stored_id = resolver.resolve(name, alias, path)
        video_ids[name] = stored_id or path or name
    return video_ids


def identify_videos(store: Store, splits: Mapping[str, Table]) -> Identities:
    """Identify each video that the splits name, so that copies can be found.

    All of the store's feature sets are consulted, so a blind run gets the same answer as any other.
    """
    with working("Looking for copies among the videos", quiet=not is_first_process()):
        stored = StoredVideos(store, store.sets())
        resolver = VideoResolver(stored.members, stored.file_path, splits.values())
        ids_by_split = {split: _find_video_ids(table, resolver) for split, table in splits.items()}
        video_ids = list({video for ids in ids_by_split.values() for video in ids.values()})
        identify = partial(_identify_video, store, stored, str(store.path.resolve()))
        with ThreadPoolExecutor(METADATA_THREADS) as pool:
            identity_of = dict(zip(video_ids, pool.map(identify, video_ids), strict=True))
    return {
        split: {name: identity_of[video] for name, video in ids.items()}
        for split, ids in ids_by_split.items()
    }
