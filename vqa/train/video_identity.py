"""Telling videos apart by their content, so that a copy under another name counts as the same."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from vqa.common.console import working
from vqa.common.files import json_digest
from vqa.common.process import is_first_process
from vqa.stores.features.names import AmbiguousVideoError, StoredVideos, VideoResolver
from vqa.stores.features.stamps import file_of, stamp_of
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table

METADATA_THREADS = 4  # They hide the latency of a network file system.

# The hash of a video's file; or, if its features were all imported, the hash of each set's array.
Identity = frozenset[str]
# By split, and then by the name that the split's records give the video.
Identities = dict[str, dict[str, Identity]]


def _identify_stored_video(store: Store, arrays: list[tuple[str, str]]) -> Identity:
    """Return the hashes that identify a video, from its arrays' (feature set, clip id) pairs.

    This is the hash of the video's file, if any array was extracted from it. Otherwise it is the
    hashes of all the imported arrays, because one set alone may be equal for different videos, as
    the sound features of silent ones are.
    """
    import_hashes = set()
    for feature_set, clip in arrays:
        provenance = store.attributes(feature_set, clip)
        if provenance is None:
            continue
        content_hash = file_of(stamp_of(provenance))
        # Only a source that is a video file has a "stamp".
        was_extracted = "stamp" in provenance["source"]
        if was_extracted:
            return frozenset([content_hash])
        import_hashes.add(content_hash)
    return frozenset(import_hashes)


def _find_stored_ids(table: Table, resolver: VideoResolver) -> dict[str, tuple[str | None, str]]:
    """For each video name in the table: its id in the store or None, and its path or name."""
    stored_ids = {}
    for name, alias, path in table.combined("video", "alias", "path").values_in_use():
        stored_id = None
        with suppress(AmbiguousVideoError):  # A run that reads the features will report it.
            stored_id = resolver.resolve(name, alias, path)
        stored_ids[name] = stored_id, path or name
    return stored_ids


def identify_videos(store: Store, splits: Mapping[str, Table]) -> Identities:
    """Map each split's video names to hashes of their content, so that copies can be found.

    A video that has no features gets a hash of its name. All of the store's feature sets are
    consulted, so a blind run gets the same answer as any other.
    """
    with working("Looking for copies among the videos", quiet=not is_first_process()):
        stored = StoredVideos(store, store.sets())
        resolver = VideoResolver(stored.members, stored.file_path, splits.values())
        ids_by_split = {split: _find_stored_ids(table, resolver) for split, table in splits.items()}
        needed = list(
            {video for ids in ids_by_split.values() for video, _ in ids.values() if video}
        )
        with ThreadPoolExecutor(METADATA_THREADS) as pool:
            contents = pool.map(
                lambda video: _identify_stored_video(store, stored.members[video]), needed
            )
            by_stored_id = dict(zip(needed, contents, strict=True))

    store_path = str(store.path.resolve())  # A name means the same video only within one store.
    identities: Identities = {split: {} for split in splits}
    for split, ids in ids_by_split.items():
        for name, (stored_id, path) in ids.items():
            by_content = by_stored_id[stored_id] if stored_id else None
            identities[split][name] = by_content or frozenset([json_digest([store_path, path])])
    return identities
