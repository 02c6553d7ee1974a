"""`vqa store merge`: several stores of one recipe into one."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from vqa.console import Progress
from vqa.errors import VqaError, some
from vqa.stores import ledger, nodes, parses, tables
from vqa.stores.store import FEATURES, WITH_RECIPES, Store, require_same_recipe


def _check_mergeable(stores: Sequence[Store]) -> None:
    for feature in WITH_RECIPES:
        pinned = [(store, recipe) for store in stores if (recipe := store.recipe(feature))]
        for store, recipe in pinned[1:]:
            remedy = f"Only stores made as {pinned[0][0].path} was can be merged with it."
            require_same_recipe(feature, pinned[0][1], recipe, str(store.path), remedy)
    origins: dict[str, set[str]] = {}
    for store in stores:
        for feature in FEATURES:
            for video in ledger.usable(store, feature):
                if attributes := store.attributes(feature, video):
                    origins.setdefault(f"video {video}", set()).add(attributes["source"]["sha256"])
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
            with source.naming_damage(f"The {feature} of video {video} are damaged"):
                features, attributes = nodes.read_array(source.node(feature, video))
            write = partial(nodes.write_array, data=features, attributes=attributes)
            nodes.publish(target.path, target.node(feature, video), write, lambda: False)
            ledger.clear_failure(target, video, [feature])
            bar.advance()
    return len(videos)


def merge(sources: Sequence[Store], path: Path, *, quiet: bool = False) -> dict[str, int]:
    """Copy what `path` lacks, checking it on the way. The sources are left as they are."""
    existing = Store.find(path)
    _check_mergeable([existing, *sources] if existing else sources)
    target, copied = Store.create(path), dict.fromkeys(FEATURES, 0)
    for source in sources:
        for manifest in ledger.manifests(source):
            ledger.record_inputs(target, manifest["videos"], manifest["features"])
        for feature in WITH_RECIPES:
            if recipe := source.recipe(feature):
                target.pin(feature, recipe)
        for feature in FEATURES:
            copied[feature] += _copy_features(source, target, feature, quiet)
        for name in set(parses.blocks(source)) - set(parses.blocks(target)):
            parses.write_arrays(target, name, parses.read_block(source, name))
        for dataset, splits in tables.datasets(source).items():
            for split in set(splits) - set(tables.splits(target, dataset)):
                tables.write_table(
                    target, dataset, split, tables.read_table(source, dataset, split)
                )
    held = {feature: ledger.usable(target, feature) for feature in FEATURES}
    for source in sources:
        for video, failure in ledger.failures(source).items():
            if lacking := [name for name in failure["features"] if video not in held[name]]:
                ledger.record_failure(target, video, lacking, failure["reason"])
    return copied
