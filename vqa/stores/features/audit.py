"""What a store holds, and whether it is sound: `vqa store info` and `verify`."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from vqa.common.console import Progress
from vqa.common.errors import DamageError
from vqa.stores.features import ledger, nodes, parses, tables
from vqa.stores.features.store import Store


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
        for name in (*store.sets(), "parses")
        if (recipe := store.recipe(name))
    }
    for name, group in groups.items():
        members = [store.attributes(name, member) or {} for member in store.videos(name)]
        if name == "parses":
            group["texts"] = sum(member.get("texts", 0) for member in members)
        else:
            own = ledger.account(store, [name])
            group |= {"kind": store.kind(name), "videos": len(members), **own.counts()}
            group["failures"] = own.failed
            for fact in ("precision", "decoder"):
                group[fact] = dict(Counter(member.get(fact, "damaged") for member in members))
    return {
        "store": str(store.path),
        "format_version": store.version,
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
        if all(
            nodes.intact(store.node("records", dataset, s)) for s in tables.splits(store, dataset)
        ):
            checks[f"records/{dataset}"] = partial(tables.require_one_version, store, dataset, {})
    checks |= {name: partial(store.recipe, name) for name in (*store.sets(), "parses")}
    for where, check in checks.items():
        try:
            check()
        except DamageError as error:
            yield where, error.fault


def verify(store: Store, features: Sequence[str] = (), *, quiet: bool = False) -> dict[str, Any]:
    """Read everything. Damaged videos are marked, so that the next extraction redoes them."""
    arrays = [
        (feature, video) for feature in features or store.sets() for video in store.videos(feature)
    ]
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
                    ledger.record_failure(store, video, [feature], reason)
                except OSError:
                    marked = False
            bar.advance()
    return {"checked": len(arrays), "damaged": damage, "marked_for_repair": marked}
