"""Summarises what a store holds, and checks it for damage: `vqa store info` and `verify`."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TypedDict

from vqa.common.console import Progress, working
from vqa.common.errors import DamageError
from vqa.stores.features import ledger, nodes, parses, tables
from vqa.stores.features.attributes import SplitAttributes
from vqa.stores.features.kinds import Kind
from vqa.stores.features.store import Recipe, Store

_READING_THREADS = 4


class SetSummary(TypedDict, total=False):
    """A summary of one feature set. That of the parses has only `recipe`, `bytes` and `texts`."""

    recipe: Recipe
    bytes: int
    texts: int
    kind: Kind
    videos: int  # that are stored
    inputs: int  # the videos that were requested: done + failed + pending
    done: int
    failed: int
    pending: int
    failures: dict[str, str]  # video -> reason
    precision: dict[str, int]  # how many videos have each precision
    decoder: dict[str, int]  # how many videos each decoder read
    without_sound_track: int  # only for sound: the stored videos that have no sound track
    without_lines: int  # only for speech: the stored videos in which nothing is said


class StoreSummary(TypedDict):
    """What `vqa store info --json` prints."""

    store: str
    format_version: int
    inputs: int  # the videos that were requested: done + failed + pending
    done: int
    failed: int
    pending: int
    failures: dict[str, str]  # video -> reason
    features: dict[str, SetSummary]
    datasets: dict[str, dict[str, SplitAttributes]]


class Verification(TypedDict):
    """What `vqa store verify --json` prints."""

    checked: int  # arrays of features
    damaged: dict[str, str]  # path within the store -> what is wrong
    marked_for_repair: bool  # False if the store could not be written


def folder_bytes(folder: Path) -> int:
    """Return the total size of the files under a folder."""
    total = 0
    for parent, _, file_names in os.walk(folder):
        with suppress(FileNotFoundError):  # A running job may replace a video.
            total += sum(os.stat(os.path.join(parent, name)).st_size for name in file_names)
    return total


def _summarise_set(store: Store, feature: str, recipe: Recipe) -> SetSummary:
    """Count a feature set's videos by their state, their precision and their decoder."""
    videos = store.videos(feature)
    precisions = Counter[str]()
    decoders = Counter[str]()
    empty_count = 0
    for video in videos:
        provenance = store.attributes(feature, video)
        precisions[provenance["precision"] if provenance else "damaged"] += 1
        decoders[provenance.get("decoder", "damaged") if provenance else "damaged"] += 1
        if provenance and provenance["shape"][0] == 0:
            empty_count += 1
    status = ledger.video_status(store, [feature])
    summary = SetSummary(
        recipe=recipe,
        bytes=folder_bytes(store.node(feature)),
        kind=store.kind(feature),
        videos=len(videos),
        inputs=status.total,  # the videos that were requested
        done=len(status.done),
        failed=len(status.failed),
        pending=len(status.pending),
        failures=status.failed,
        precision=dict(precisions),
        decoder=dict(decoders),
    )
    if summary["kind"] == "sound":
        summary["without_sound_track"] = empty_count
    elif summary["kind"] == "speech":
        summary["without_lines"] = empty_count
    return summary


def summarise(store: Store) -> StoreSummary:
    """Describe a store's videos, feature sets, parses and data sets, without reading features."""
    status = ledger.video_status(store)
    set_summaries = {}
    for feature in store.sets():
        if recipe := store.recipe(feature):
            set_summaries[feature] = _summarise_set(store, feature, recipe)
    if recipe := store.recipe("parses"):
        set_summaries["parses"] = SetSummary(
            recipe=recipe,
            bytes=folder_bytes(store.node("parses")),
            texts=parses.count_texts(store),
        )
    return StoreSummary(
        store=str(store.path),
        format_version=store.version,
        inputs=status.total,  # the videos that were requested
        done=len(status.done),
        failed=len(status.failed),
        pending=len(status.pending),
        failures=status.failed,
        features=set_summaries,
        datasets=tables.datasets(store),
    )


def _find_damage_outside_features(store: Store) -> dict[str, str]:
    """Read all parses, records and recipes. Return what is wrong, by path within the store."""
    checks: dict[str, Callable[[], object]] = {}
    for block in parses.block_names(store):
        checks[f"parses/{block}"] = partial(parses.read_block, store, block)
    for dataset in nodes.children(store.node("records")):
        splits = tables.splits(store, dataset)
        for split in splits:
            checks[f"records/{dataset}/{split}"] = partial(tables.read_table, store, dataset, split)
        # Only if all splits are readable can their versions be compared.
        if list(tables.readable_splits(store, dataset)) == splits:
            checks[f"records/{dataset}"] = partial(tables.require_one_version, store, dataset, {})
    for group in (*store.sets(), "parses"):
        checks[group] = partial(store.recipe, group)

    faults = {}
    for path, check in checks.items():
        try:
            check()
        except DamageError as error:
            faults[path] = error.fault
    return faults


def _mark_for_repair(store: Store, feature: str, video: str, fault: str) -> bool:
    """Record damaged features as a failure. Return False if the store cannot be written."""
    try:
        ledger.record_failure(
            store, video, [feature], f"its stored {feature} are damaged: {fault}."
        )
    except OSError:
        return False
    return True


def verify(store: Store, features: Sequence[str] = (), *, quiet: bool = False) -> Verification:
    """Check every checksum in these feature sets (by default all) and in the rest of the store.

    Damaged videos are marked as failed, so that the next extraction or import replaces them.
    """
    with working("Verifying the records and parses"):
        faults = _find_damage_outside_features(store) | ledger.damaged_entries(store)
        arrays = [
            (feature, video)
            for feature in features or store.sets()
            for video in store.videos(feature)
        ]
    all_marked = True
    with (
        Progress("Verifying", total=len(arrays), unit="arrays", quiet=quiet) as progress,
        ThreadPoolExecutor(_READING_THREADS) as pool,
    ):
        array_faults = pool.map(lambda array: store.find_damage(*array), arrays)
        for (feature, video), fault in zip(arrays, array_faults, strict=True):
            if fault:
                faults[f"{feature}/{video}"] = fault
                if not _mark_for_repair(store, feature, video, fault):
                    all_marked = False
            progress.advance()
    return Verification(checked=len(arrays), damaged=faults, marked_for_repair=all_marked)
