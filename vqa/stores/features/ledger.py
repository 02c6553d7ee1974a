"""The ledger: which videos were requested, and which of them are done, failed or pending.

The store's `inputs` group has an entry for each request, and its `failures` group has an entry for
each video that failed.
"""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from vqa.common.console import working
from vqa.common.errors import DamageError
from vqa.common.files import json_digest
from vqa.datasets.records import SPAN_MARK, Span, parse_clip_id
from vqa.stores import migrations
from vqa.stores.features import node_files, nodes, tables
from vqa.stores.features.store import Store


class Request(NamedTuple):
    """The videos and the feature sets that one command was asked to store."""

    videos: list[str]
    features: list[str]


@dataclass(frozen=True)
class VideoStatus:
    """Every requested video, in exactly one of three states."""

    done: list[str]
    failed: dict[str, str]  # video -> reason
    pending: list[str]

    @property
    def total(self) -> int:
        return len(self.done) + len(self.failed) + len(self.pending)


def _read_entry(store: Store, group: str, name: str) -> dict[str, Any] | None:
    """Return the attributes of a ledger entry, or None if it is missing or damaged."""
    try:
        attributes = node_files.read_attributes(store.node(group, name))
    except DamageError:
        return None
    return migrations.upgrade_failure(attributes) if group == "failures" else attributes


def _write_entry(store: Store, group: str, name: str, attributes: Mapping[str, Any]) -> None:
    """Store the record of a request or a failure, unless it already holds these attributes."""

    def is_up_to_date() -> bool:
        return _read_entry(store, group, name) == attributes

    if not is_up_to_date():
        write = partial(node_files.write_group, attributes=attributes)
        store.publish(store.node(group, name), write, keep_existing=is_up_to_date)


def record_inputs(store: Store, videos: Iterable[str], features: Iterable[str]) -> None:
    """Record that these feature sets were requested for these videos.

    The entry is named by its digest, so one job never overwrites another job's request.
    """
    request = {"videos": sorted(videos), "features": sorted(features)}
    _write_entry(store, "inputs", json_digest(request), request)


def read_requests(store: Store) -> list[Request]:
    """Return every request that `record_inputs` stored, except those that are damaged."""
    entries = (_read_entry(store, "inputs", name) for name in nodes.children(store.node("inputs")))
    return [Request(entry["videos"], entry["features"]) for entry in entries if entry]


def _failure_reasons(store: Store, video: str) -> dict[str, str]:
    """Return why a video failed, by feature set. It is empty if there is no readable entry."""
    entry = _read_entry(store, "failures", video)
    return entry["reasons"] if entry else {}


def record_failure(store: Store, video: str, features: Iterable[str], reason: str) -> None:
    """Mark a video as failed in these feature sets, and keep its failures in other sets."""
    new_reasons = dict.fromkeys(features, reason)
    if new_reasons:
        reasons = _failure_reasons(store, video) | new_reasons
        _write_entry(store, "failures", video, {"reasons": reasons})


def clear_failure(store: Store, video: str, features: Collection[str]) -> None:
    """Forget a video's failures in these feature sets, and keep its failures in other sets."""
    reasons = _failure_reasons(store, video)
    remaining = {feature: reason for feature, reason in reasons.items() if feature not in features}
    if remaining:
        _write_entry(store, "failures", video, {"reasons": remaining})
    else:
        store.remove(store.node("failures", video))


def failures(store: Store) -> dict[str, dict[str, str]]:
    """Return the reason for each failure, by video and then by feature set."""
    videos = nodes.children(store.node("failures"))
    reasons_by_video = {video: _failure_reasons(store, video) for video in videos}
    return {video: reasons for video, reasons in reasons_by_video.items() if reasons}


def mentions_set(store: Store, feature: str) -> bool:
    """Return whether any request or failure is about this feature set."""
    is_requested = any(feature in request.features for request in read_requests(store))
    return is_requested or any(feature in reasons for reasons in failures(store).values())


def forget_set(store: Store, feature: str) -> None:
    """Take a feature set out of every request and failure, and keep what they say of others."""
    for name in nodes.children(store.node("inputs")):
        entry = _read_entry(store, "inputs", name)
        if entry and feature in entry["features"]:
            if other_sets := set(entry["features"]) - {feature}:
                record_inputs(store, entry["videos"], other_sets)
            store.remove(store.node("inputs", name))
    for video, reasons in failures(store).items():
        if feature in reasons:
            clear_failure(store, video, [feature])


def usable_videos(store: Store, feature: str) -> set[str]:
    """Return the videos of a feature set that are safe to train on.

    A video that is marked as failed is left out, since its stored features are stale or damaged.
    """
    with working(f"Listing the {feature} in {store.path}"):
        videos = set(store.videos(feature))
        for video in nodes.children(store.node("failures")):
            entry = _read_entry(store, "failures", video)
            # An entry that cannot be read may have been about this set.
            if entry is None or feature in entry["reasons"]:
                videos.discard(video)
    return videos


def usable_clips(store: Store, feature: str, wanted: Iterable[str]) -> set[str]:
    """Return the ids of a set's usable videos and spans (parts of a video).

    Imported features are stored for whole videos. So a span in `wanted` is included too if it can
    be cut from its video's rows.
    """
    usable = usable_videos(store, feature)
    is_imported = "imported" in (store.usable_recipe(feature) or {})
    if not is_imported:
        return usable
    # `parse_clip_id` gives (video, span).
    spans = [clip for clip in wanted if clip not in usable and parse_clip_id(clip)[0] in usable]
    with working(f"Finding the rows of the spans in {feature}"):
        return usable | {clip for clip in spans if store.attributes(feature, clip)}


def _spans_in_records(store: Store) -> set[Span | None]:
    """Return each (start, end) that a stored record refers to, and None for a whole video."""
    spans: set[Span | None] = {None}
    for dataset, splits in tables.datasets(store).items():
        for split in splits:
            table = tables.read_video_columns(store, dataset, split)
            for clip in table.clips.distinct():
                _, span = parse_clip_id(clip)
                spans.add(span)
    return spans


def _requested_clips(store: Store, features: Collection[str] | None) -> dict[str, set[str]]:
    """Return the videos and spans that were requested, for these feature sets or for all.

    A span is left out if no record refers to it any more, as after a sheet was corrected.
    """
    requested: dict[str, set[str]] = {}
    for request in read_requests(store):
        for feature in request.features:
            if features is None or feature in features:
                requested.setdefault(feature, set()).update(request.videos)
    if not any(SPAN_MARK in clip for clips in requested.values() for clip in clips):
        return requested
    # `parse_clip_id` gives (video, span), and a whole video's span is None.
    current_spans = _spans_in_records(store)
    return {
        feature: {clip for clip in clips if parse_clip_id(clip)[1] in current_spans}
        for feature, clips in requested.items()
    }


def video_status(store: Store, features: Collection[str] | None = None) -> VideoStatus:
    """Sort the videos into done, failed and pending, over these feature sets or over all.

    A video is done only if it is stored in every set that it was requested for.
    """
    failed = {}
    for video, reasons in failures(store).items():
        for feature, reason in reasons.items():
            if features is None or feature in features:
                failed[video] = reason

    requested = _requested_clips(store, features)
    stored: set[str] = set()
    missing: set[str] = set()
    for feature in {*(features or store.sets()), *requested}:
        stored_in_set = set(store.videos(feature))
        stored |= stored_in_set
        missing |= requested.get(feature, set()) - stored_in_set

    return VideoStatus(
        done=sorted(stored - missing - failed.keys()),
        failed=failed,
        pending=sorted(missing - failed.keys()),
    )


def damaged_entries(store: Store) -> dict[str, str]:
    """Return what is wrong with each unreadable ledger entry, by its path within the store."""
    faults = {}
    for group in ("inputs", "failures"):
        for name in nodes.children(store.node(group)):
            try:
                node_files.read_attributes(store.node(group, name))
            except DamageError as error:
                faults[f"{group}/{nodes.escape_name(name)}"] = str(error)
    return faults


def drop_damaged_entries(store: Store) -> None:
    """Delete the ledger entries that cannot be read.

    An unreadable failure may have marked stale features. So its video is marked as failed in
    every set that holds it, which makes the next extraction check those features again.
    """
    for video in nodes.children(store.node("failures")):
        if not node_files.has_intact_attributes(store.node("failures", video)):
            sets_with_video = [name for name in store.sets() if store.node(name, video).exists()]
            store.remove(store.node("failures", video))
            record_failure(store, video, sets_with_video, "its entry in the ledger was damaged.")
    for entry_path in damaged_entries(store):
        store.remove(store.path / entry_path)
