"""`vqa store merge`: several stores of one recipe into one."""

from collections.abc import Sequence
from pathlib import Path

from vqa.common.console import Progress
from vqa.common.errors import VqaError, some
from vqa.media.limits import TONE_MAPPED
from vqa.stores.features import ledger, nodes, parses, tables
from vqa.stores.features.kinds import DEFAULT_SETS
from vqa.stores.features.store import Store, require_same_recipe


def _refuse_tone_mapped(stores: Sequence[Store], feature: str) -> None:
    for store in stores:
        decoders = {
            v: (store.attributes(feature, v) or {}).get("decoder") for v in store.videos(feature)
        }
        if hdr := [video for video, decoder in decoders.items() if decoder == TONE_MAPPED]:
            raise VqaError(
                f"{store.path} has tone-mapped HDR videos ({some(hdr)}), and another of these "
                "stores was made without tone mapping. Extract them into that store instead."
            )


def _check_mergeable(stores: Sequence[Store], features: Sequence[str]) -> None:
    for feature in (*features, "parses"):
        pinned = [(store, recipe) for store in stores if (recipe := store.recipe(feature))]
        for store, recipe in pinned[1:]:
            remedy = f"Only stores made as {pinned[0][0].path} was can be merged with it."
            require_same_recipe(feature, pinned[0][1], recipe, str(store.path), remedy)
        if len({"hdr" in recipe for _, recipe in pinned}) > 1:
            _refuse_tone_mapped([store for store, recipe in pinned if "hdr" in recipe], feature)
    origins: dict[str, set[str]] = {}
    for store in stores:
        for feature in features:
            # Extracted sets share a video's file, and each imported one has its own.
            own = f" in {feature}" if "imported" in (store.recipe(feature) or {}) else ""
            for video in ledger.usable(store, feature):
                if attributes := store.attributes(feature, video):
                    key = f"video {video}{own}"
                    origins.setdefault(key, set()).add(attributes["source"]["sha256"])
        for dataset, splits in tables.datasets(store).items():
            for split, attributes in splits.items():
                key = f"the {split} split of {dataset}"
                origins.setdefault(key, set()).add(attributes["source"]["fingerprint"])
    if clashes := [name for name, hashes in origins.items() if len(hashes) > 1]:
        raise VqaError(
            f"The stores were made from different files for {some(clashes)}. Extract the right "
            "ones into each store first."
        )


def _copy_features(source: Store, target: Store, feature: str, quiet: bool) -> int:
    videos = sorted(ledger.usable(source, feature) - ledger.usable(target, feature))
    with Progress(f"Merging {feature}", len(videos), "videos", quiet=quiet) as bar:
        for video in videos:
            target.write(feature, video, *source.read_with_provenance(feature, video))
            ledger.clear_failure(target, video, [feature])
            bar.advance()
    return len(videos)


def merge(
    sources: Sequence[Store], path: Path, features: Sequence[str] = (), *, quiet: bool = False
) -> dict[str, int]:
    """Copy what `path` lacks, checking it on the way. The sources are left as they are."""
    existing, offered = Store.find(path), [name for one in sources for name in one.sets()]
    if absent := [name for name in features if name not in offered]:
        raise VqaError(f"No source has {absent[0]}. They have: {some(dict.fromkeys(offered))}.")
    features = features or list(dict.fromkeys([*DEFAULT_SETS, *offered]))
    _check_mergeable([existing, *sources] if existing else sources, features)
    target, copied = Store.create(path), dict.fromkeys(features, 0)
    for source in sources:
        if source.version > target.version:
            target.upgrade()
        for manifest in ledger.manifests(source):
            if asked := set(manifest["features"]) & set(features):
                ledger.record_inputs(target, manifest["videos"], asked)
        if recipe := source.recipe("parses"):
            target.pin("parses", recipe)
        for feature in features:
            if recipe := source.recipe(feature):
                target.pin(feature, recipe, source.kind(feature))
                if "hdr" not in recipe and "hdr" in (target.recipe(feature) or {}):
                    attributes = nodes.read_attributes(target.node(feature)) | {"recipe": recipe}
                    nodes.restore_metadata(target.path, target.node(feature), attributes)
                copied[feature] += _copy_features(source, target, feature, quiet)
        for name in set(parses.blocks(source)) - set(parses.blocks(target)):
            parses.write_arrays(target, name, parses.read_block(source, name))
        for dataset, splits in tables.datasets(source).items():
            for split in set(splits) - set(tables.splits(target, dataset)):
                tables.write_table(
                    target, dataset, split, tables.read_table(source, dataset, split)
                )
    held = {feature: ledger.usable(target, feature) for feature in features}
    for source in sources:
        for video, reasons in ledger.failures(source).items():
            for name, reason in reasons.items():
                if name in held and video not in held[name]:
                    ledger.record_failure(target, video, [name], reason)
    return copied
