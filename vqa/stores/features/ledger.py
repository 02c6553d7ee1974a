"""Which videos were asked for, and which of them are done, failed or pending."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from vqa.common.errors import DamageError
from vqa.common.files import digest
from vqa.datasets.records import SPAN_MARK, Span, split_clip
from vqa.stores.features import nodes, tables
from vqa.stores.features.store import Store


@dataclass(frozen=True)
class Account:
    done: list[str]
    failed: dict[str, str]  # video -> reason
    pending: list[str]

    def counts(self) -> dict[str, int]:
        parts = {name: len(videos) for name, videos in vars(self).items()}
        return {"inputs": sum(parts.values()), **parts}


def _put(store: Store, group: str, name: str, attributes: Mapping[str, Any]) -> None:
    target = store.node(group, name)

    def same() -> bool:
        return store.attributes(group, name) == attributes

    if not same():
        nodes.publish(store.path, target, lambda at: nodes.write_group(at, attributes), same)


def _all(store: Store, group: str) -> dict[str, dict[str, Any]]:
    found = {name: store.attributes(group, name) for name in nodes.children(store.node(group))}
    return {name: attributes for name, attributes in found.items() if attributes is not None}


def record_inputs(store: Store, videos: Iterable[str], features: Iterable[str]) -> None:
    """Each distinct list is a node of its own, so jobs never rewrite one another's."""
    manifest = {"videos": sorted(videos), "features": sorted(features)}
    _put(store, "inputs", digest(manifest), manifest)


def manifests(store: Store) -> list[dict[str, Any]]:
    return list(_all(store, "inputs").values())


def _reasons(failure: Mapping[str, Any] | None) -> dict[str, str]:
    """By feature set. Format 1 gave all of a video's sets one reason."""
    if failure is None:
        return {}
    return failure.get("reasons") or dict.fromkeys(failure["features"], failure["reason"])


def _put_failure(store: Store, video: str, reasons: Mapping[str, str]) -> None:
    failure = {"features": sorted(reasons), "reason": [*reasons.values()][-1], "damaged": False}
    _put(store, "failures", video, failure | {"reasons": reasons})


def record_failure(store: Store, video: str, features: Iterable[str], reason: str) -> None:
    if added := dict.fromkeys(features, reason):
        _put_failure(store, video, _reasons(store.attributes("failures", video)) | added)


def clear_failure(store: Store, video: str, features: Collection[str]) -> None:
    reasons = _reasons(store.attributes("failures", video))
    if left := {name: reason for name, reason in reasons.items() if name not in features}:
        _put_failure(store, video, left)
    else:
        nodes.remove(store.path, store.node("failures", video))


def failures(store: Store) -> dict[str, dict[str, str]]:
    """Video -> feature set -> reason."""
    return {video: _reasons(failure) for video, failure in _all(store, "failures").items()}


def usable(store: Store, feature: str) -> set[str]:
    """Videos to train on. What a failed one left in the store is stale or damaged."""
    # An entry that cannot be read may be about this set.
    failed = failures(store)
    marked = nodes.children(store.node("failures"))
    return set(store.videos(feature)) - {v for v in marked if feature in failed.get(v, [feature])}


def _spans_asked(store: Store) -> set[Span | None]:
    held = (
        tables.naming(store, name, split)
        for name, splits in tables.datasets(store).items()
        for split in splits
    )
    return {split_clip(clip)[1] for table in held for clip in table.clips.distinct()}


def account(store: Store, features: Collection[str] | None = None) -> Account:
    """Over the given feature sets, or over all."""
    wanted = {name: set(store.videos(name)) for name in features or store.sets()}
    for manifest in manifests(store):
        for name in manifest["features"]:
            if features is None or name in features:
                wanted.setdefault(name, set()).update(manifest["videos"])
    if any(SPAN_MARK in clip for clips in wanted.values() for clip in clips):
        asked = {None, *_spans_asked(store)}  # A sheet may have been mended since.
        wanted = {
            name: {c for c in clips if split_clip(c)[1] in asked} | set(store.videos(name))
            for name, clips in wanted.items()
        }
    failed = {
        video: reason
        for video, reasons in failures(store).items()
        for name, reason in reasons.items()
        if features is None or name in features
    }
    inputs = set().union(*wanted.values())
    lacking = (videos - set(store.videos(name)) for name, videos in wanted.items())
    pending = set().union(*lacking) - set(failed)
    return Account(sorted(inputs - pending - set(failed)), failed, sorted(pending))


def damaged_entries(store: Store) -> dict[str, str]:
    """Bookkeeping nodes that cannot be read, by their path in the store."""
    found = {}
    for group in ("inputs", "failures"):
        for name in nodes.children(store.node(group)):
            try:
                nodes.read_attributes(store.node(group, name))
            except DamageError as error:
                found[f"{group}/{nodes.key_of(name)}"] = str(error)
    return found


def drop_damaged_entries(store: Store) -> None:
    """A failure that cannot be read may have marked stale features, which must go with it."""
    for video in nodes.children(store.node("failures")):
        if not nodes.intact(store.node("failures", video)):
            held = [name for name in store.sets() if store.node(name, video).exists()]
            nodes.remove(store.path, store.node("failures", video))
            record_failure(store, video, held, "its entry in the ledger was damaged.")
    for entry in damaged_entries(store):
        nodes.remove(store.path, store.path / entry)
