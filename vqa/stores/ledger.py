"""Which videos were asked for, and which of them are done, failed or pending."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from vqa.errors import DamageError
from vqa.files import digest
from vqa.stores import nodes
from vqa.stores.store import FEATURES, Store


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


def record_failure(
    store: Store, video: str, features: Iterable[str], reason: str, *, damaged: bool = False
) -> None:
    earlier = store.attributes("failures", video) or {"features": []}
    features = sorted({*features, *earlier["features"]})
    _put(store, "failures", video, {"features": features, "reason": reason, "damaged": damaged})


def clear_failure(store: Store, video: str, features: Iterable[str]) -> None:
    failure = store.attributes("failures", video)
    left = sorted(set(failure["features"]) - set(features)) if failure else []
    if failure and left:
        _put(store, "failures", video, failure | {"features": left})
    else:
        nodes.remove(store.path, store.node("failures", video))


def failures(store: Store) -> dict[str, dict[str, Any]]:
    return _all(store, "failures")


def usable(store: Store, feature: str) -> set[str]:
    """Videos to train on. Those whose file changed and then failed hold stale features."""
    stale = {
        video
        for video, failure in failures(store).items()
        if feature in failure["features"] and not failure["damaged"]
    }
    return set(store.videos(feature)) - stale


def account(store: Store) -> Account:
    stored = {feature: set(store.videos(feature)) for feature in FEATURES}
    wanted = {feature: set(videos) for feature, videos in stored.items()}
    for manifest in manifests(store):
        for feature in manifest["features"]:
            wanted[feature].update(manifest["videos"])
    failed = {video: failure["reason"] for video, failure in failures(store).items()}
    inputs = set().union(*wanted.values())
    pending = set().union(*(wanted[name] - stored[name] for name in FEATURES)) - set(failed)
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
