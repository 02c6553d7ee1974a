"""`vqa store info`, `verify`, `merge` and `export`."""

import json
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vqa.console import Progress
from vqa.errors import DamageError, VqaError, some
from vqa.files import replacing, write_json
from vqa.stores import ledger, nodes, parses, tables
from vqa.stores.store import FEATURES, FORMAT_VERSION, Store, require_same_recipe

_WITH_RECIPES = (*FEATURES, "parses")


def _bytes(folder: Path) -> int:
    total = 0
    for at, _, names in os.walk(folder):
        with suppress(FileNotFoundError):  # A running job may replace a video.
            total += sum(os.stat(os.path.join(at, name)).st_size for name in names)
    return total


def info(store: Store) -> dict[str, Any]:
    account = ledger.account(store)
    groups = {
        name: {"recipe": recipe, "bytes": _bytes(store.node(name))}
        for name in _WITH_RECIPES
        if (recipe := store.recipe(name))
    }
    for name, group in groups.items():
        members = [store.attributes(name, member) or {} for member in store.videos(name)]
        if name == "parses":
            group["texts"] = sum(member.get("texts", 0) for member in members)
        else:
            group["videos"] = len(members)
            for fact in ("precision", "decoder"):
                group[fact] = dict(Counter(member.get(fact, "damaged") for member in members))
    return {
        "store": str(store.path),
        "format_version": FORMAT_VERSION,
        **account.counts(),
        "failures": account.failed,
        "features": groups,
        "datasets": tables.datasets(store),
    }


def _problems_in_text(store: Store) -> Iterator[tuple[str, str]]:
    checks: dict[str, Any] = {
        f"parses/{name}": partial(parses.read_block, store, name) for name in parses.blocks(store)
    }
    for dataset in nodes.children(store.node("records")):
        for split in tables.splits(store, dataset):
            checks[f"records/{dataset}/{split}"] = partial(tables.read_table, store, dataset, split)
    checks |= {name: partial(store.recipe, name) for name in _WITH_RECIPES}
    for where, check in checks.items():
        try:
            check()
        except DamageError as error:
            yield where, str(error).partition(". Run")[0].rpartition(": ")[2]


def verify(store: Store, *, quiet: bool = False) -> dict[str, Any]:
    """Read everything. Damaged videos are marked, so that the next extraction redoes them."""
    arrays = [(feature, video) for feature in FEATURES for video in store.videos(feature)]
    damage = dict(_problems_in_text(store)) | ledger.damaged_entries(store)
    marked = True
    with (
        Progress("Verifying", len(arrays), "arrays", quiet=quiet) as bar,
        ThreadPoolExecutor(4) as pool,
    ):
        for (feature, video), problem in zip(
            arrays, pool.map(lambda array: store.damage(*array), arrays), strict=True
        ):
            if problem:
                damage[f"{feature}/{video}"] = problem
                reason = f"its stored {feature} are damaged: {problem}."
                try:
                    ledger.record_failure(store, video, [feature], reason, damaged=True)
                except OSError:
                    marked = False
            bar.advance()
    return {"checked": len(arrays), "damaged": damage, "marked_for_repair": marked}


def _check_mergeable(stores: Sequence[Store]) -> None:
    for feature in _WITH_RECIPES:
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
        for feature in _WITH_RECIPES:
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


def _arrays(store: Store, features: Sequence[str], quiet: bool) -> Iterator[tuple[str, str, Any]]:
    work = [(name, video) for name in features for video in sorted(ledger.usable(store, name))]
    if not work:
        raise VqaError(f"{store.path} holds no {' or '.join(features)}. Run `vqa extract` first.")
    with Progress("Exporting", len(work), "arrays", quiet=quiet) as bar:
        for feature, video in work:
            yield feature, video, getattr(store, feature)(video)
            bar.advance()


def export(store: Store, out: Path, features: Sequence[str], layout: str, *, quiet: bool) -> int:
    """Write `FEATURE/VIDEO` for the features and `FEATURE_PART/VIDEO` for what goes with them."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise VqaError(f"{out} exists. Export to a new path.")
    recipes = {name: store.recipe(name) for name in features}
    count = 0

    def named() -> Iterator[tuple[str, np.ndarray]]:
        nonlocal count
        for feature, video, value in _arrays(store, features, quiet):
            count += 1
            for part, array in vars(value).items():
                group = feature if part == "features" else f"{feature}_{part}"
                yield f"{group}/{video}", array

    if layout == "hdf5":
        import h5py

        with replacing(out) as scratch, h5py.File(scratch, "w") as file:
            file.attrs["recipes"] = json.dumps(recipes)
            for name, array in named():
                file.create_dataset(name, data=array, compression="gzip", compression_opts=1)
    else:
        for name, array in named():
            with replacing(out / f"{name}.npy") as scratch, scratch.open("wb") as stream:
                np.save(stream, array)
        write_json(out / "recipes.json", recipes)
    return count
