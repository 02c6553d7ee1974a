"""Stamps: short strings with which a run records exactly which features it read."""

from vqa.common.console import format_count
from vqa.common.errors import list_first_few
from vqa.stores.features.attributes import Provenance

Stamps = dict[str, dict[str, str]]  # feature set -> video -> stamp

_HASH_CHARACTERS = 20


def stamp_of(provenance: Provenance) -> str:
    """Return a video's stamp: the start of its file's hash, a space, and the precision.

    The stamp of a span of imported features also names its rows, which another --fps would change.
    That of features that were also made from a companion file, such as subtitles, has its hash too.
    """
    stamp = f"{provenance['source']['sha256'][:_HASH_CHARACTERS]} {provenance['precision']}"
    if companion := provenance["source"].get("companion"):
        stamp += f" with {companion[:_HASH_CHARACTERS]}"
    return f"{stamp} rows {provenance['rows']}" if "rows" in provenance else stamp


def file_of(stamp: str) -> str:
    """Return the part of a stamp that is the hash of the video's file."""
    return stamp.partition(" ")[0]


def describe_feature_changes(earlier: Stamps, current: Stamps) -> list[str]:
    """Return a phrase for each feature set in which some video's stamp has changed.

    A video that is in only one of the two arguments does not count as changed.
    """
    phrases = []
    for feature, stamps in current.items():
        earlier_stamps = earlier.get(feature, {})
        shared_videos = stamps.keys() & earlier_stamps.keys()
        changed = sorted(video for video in shared_videos if stamps[video] != earlier_stamps[video])
        if changed:
            count = format_count(len(changed), "video")
            phrases.append(f"the {feature} of {count} changed ({list_first_few(changed, 3)})")
    return phrases
