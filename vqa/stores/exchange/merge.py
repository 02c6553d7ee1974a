"""`vqa store merge`: copies several stores that were made with the same recipes into one."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from vqa.common.console import Progress, working
from vqa.common.errors import VqaError, list_first_few
from vqa.media.reading_rules import rules_lacking
from vqa.stores import migrations
from vqa.stores.exchange.reading_rules import require_same_reading
from vqa.stores.exchange.rereading import find_unaffected
from vqa.stores.features import ledger, parses, tables
from vqa.stores.features.kinds import DEFAULT_SETS
from vqa.stores.features.store import Recipe, Store, require_same_recipe


class _StoredSet(NamedTuple):
    """A store that has a certain feature set, with its recipe for that set."""

    store: Store
    recipe: Recipe


def _stores_with_set(stores: Sequence[Store], feature: str) -> list[_StoredSet]:
    """Return those of the stores that have this feature set, each with its recipe."""
    stored_sets = []
    for store in stores:
        if recipe := store.recipe(feature):
            stored_sets.append(_StoredSet(store, recipe))
    return stored_sets


def _require_one_recipe(stores: Sequence[Store], feature: str) -> None:
    """Raise RecipeError unless all the stores that have this set made it with the same recipe."""
    stored_sets = _stores_with_set(stores, feature)
    for store, recipe in stored_sets[1:]:
        first = stored_sets[0]
        remedy = f"Only stores made with the settings of {first.store.path} can be merged with it."
        require_same_recipe(feature, first.recipe, recipe, str(store.path), remedy)


def _decoders(store: Store, feature: str, videos: Iterable[str]) -> dict[str, str]:
    """Return the decoder that is recorded for each of these videos of a set."""
    return {
        video: (store.attributes(feature, video) or {}).get("decoder", "")
        for video in sorted(videos)
    }


def _require_same_reading(
    sources: Sequence[Store], target: Store | None, feature: str, *, quiet: bool
) -> None:
    """Raise VqaError if the merged set would have decoded a source's video differently.

    Newer releases have added rules for decoding unusual videos, such as tone-mapping HDR. A set's
    recipe shows which of those rules it lacks.
    """
    stored_sets = _stores_with_set(sources, feature)
    if not stored_sets:
        return
    merged_recipe = target.recipe(feature) if target else None
    if merged_recipe is None:
        merged_recipe = migrations.recipe_for_merged_set([recipe for _, recipe in stored_sets])
    present = ledger.usable_videos(target, feature) if target else set()
    for source, recipe in stored_sets:
        if rules_lacking(recipe) == rules_lacking(merged_recipe):
            continue
        videos = ledger.usable_videos(source, feature) - present
        if newer_rules := set(rules_lacking(recipe)) - set(rules_lacking(merged_recipe)):
            # The source predates these rules, but videos that they would not change may join.
            videos -= find_unaffected(source, feature, videos, newer_rules, quiet=quiet)
        decoders = _decoders(source, feature, videos)
        require_same_reading(str(source.path), recipe, decoders, merged_recipe)


def _source_file_hashes(store: Store, features: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yield a description of each video and split, with the hash of the file that it came from."""
    for feature in features:
        # All extracted sets come from the video's file, but each imported set has its own files.
        is_imported = "imported" in (store.recipe(feature) or {})
        suffix = f" in {feature}" if is_imported else ""
        for video in ledger.usable_videos(store, feature):
            if provenance := store.attributes(feature, video):
                yield f"video {video}{suffix}", provenance["source"]["sha256"]
                if store.kind(feature) == "speech":  # It may come from a subtitle file too.
                    companion = provenance["source"].get("companion", "none")
                    yield f"the subtitles of video {video} in {feature}", companion
    for dataset, splits in tables.datasets(store).items():
        for split, attributes in splits.items():
            yield f"the {split} split of {dataset}", attributes["source"]["fingerprint"]
            if evidence_digest := attributes.get("evidence"):
                yield f"the gold evidence of the {split} split of {dataset}", evidence_digest


def _require_same_source_files(stores: Sequence[Store], features: Sequence[str]) -> None:
    """Raise VqaError if two stores made a video or a split of one name from different files."""
    hashes_by_item = defaultdict(set)
    for store in stores:
        for item, file_hash in _source_file_hashes(store, features):
            hashes_by_item[item].add(file_hash)
    if conflicts := [item for item, hashes in hashes_by_item.items() if len(hashes) > 1]:
        raise VqaError(
            f"The stores were made from different files for {list_first_few(conflicts)}. Extract "
            "the right ones into each store first."
        )


def _check_mergeable(
    sources: Sequence[Store], target: Store | None, features: Sequence[str], *, quiet: bool
) -> None:
    """Raise an error if the sources conflict with one another or with an existing target."""
    stores = [target, *sources] if target else sources
    for feature in (*features, "parses"):
        _require_one_recipe(stores, feature)
    for feature in features:
        _require_same_reading(sources, target, feature, quiet=quiet)
    _require_same_source_files(stores, features)


def _choose_sets(sources: Sequence[Store], requested: Sequence[str]) -> Sequence[str]:
    """Return the sets to merge: the requested ones, or else the default sets and all others."""
    available = dict.fromkeys(feature for source in sources for feature in source.sets())
    for feature in requested:
        if feature not in available:
            raise VqaError(f"No source has {feature}. They have: {list_first_few(available)}.")
    return requested or list(dict.fromkeys([*DEFAULT_SETS, *available]))


def _copy_recipe(sources: Sequence[Store], target: Store, feature: str) -> None:
    """Create a set (or the parses) in the target, if a source has it and the target does not."""
    stored_sets = _stores_with_set(sources, feature)
    if stored_sets:
        recipe = migrations.recipe_for_merged_set([recipe for _, recipe in stored_sets])
        kind = None if feature == "parses" else stored_sets[0].store.kind(feature)
        target.ensure_set(feature, recipe, kind)


def _copy_requests(source: Store, target: Store, features: Sequence[str]) -> None:
    """Copy the ledger's record of which videos were requested for these feature sets."""
    for request in ledger.read_requests(source):
        if merged_sets := set(request.features) & set(features):
            ledger.record_inputs(target, request.videos, merged_sets)


def _copy_features(source: Store, target: Store, feature: str, *, quiet: bool) -> int:
    """Copy the usable videos of a set that the target lacks, and return how many there were."""
    videos = sorted(ledger.usable_videos(source, feature) - ledger.usable_videos(target, feature))
    label = f"Copying {feature} from {source.path}"
    with Progress(label, total=len(videos), unit="videos", quiet=quiet) as progress:
        for video in videos:
            value, provenance = source.read_with_provenance(feature, video)
            target.write(feature, video, value, provenance)
            ledger.clear_failure(target, video, [feature])
            progress.advance()
    return len(videos)


def _copy_parses_and_records(source: Store, target: Store) -> None:
    """Copy the blocks of parses and the splits that the target lacks."""
    for name in set(parses.block_names(source)) - set(parses.block_names(target)):
        parses.publish_block(target, name, parses.read_block(source, name))
    for dataset, splits in tables.datasets(source).items():
        is_new = not tables.splits(target, dataset)
        for split, attributes in splits.items():
            if tables.lacks_split(target, dataset, split, attributes):
                table = tables.read_table(source, dataset, split)
                tables.write_table(target, dataset, split, table)
        if is_new:
            parses.set_parsing_off(target, dataset, declined=parses.is_parsing_off(source, dataset))


def _copy_failures(sources: Sequence[Store], target: Store, features: Sequence[str]) -> None:
    """Copy the sources' failures, except for videos that the target has usable features for."""
    usable_videos = {feature: ledger.usable_videos(target, feature) for feature in features}
    for source in sources:
        for video, reasons in ledger.failures(source).items():
            for feature, reason in reasons.items():
                if feature in features and video not in usable_videos[feature]:
                    ledger.record_failure(target, video, [feature], reason)


def merge(
    sources: Sequence[Store], path: Path, features: Sequence[str] = (), *, quiet: bool = False
) -> dict[str, int]:
    """Copy into the store at `path` whatever it lacks. Return the videos copied, by feature set.

    All that is copied is read through its checksums. The sources are not changed.
    """
    existing_target = Store.find(path)
    features = _choose_sets(sources, features)
    with working("Checking that the stores can be merged"):
        _check_mergeable(sources, existing_target, features, quiet=quiet)

    target = Store.create(path)
    for feature in ("parses", *features):
        _copy_recipe(sources, target, feature)
    copied_counts = dict.fromkeys(features, 0)
    for source in sources:
        _copy_requests(source, target, features)
        for feature in features:
            copied_counts[feature] += _copy_features(source, target, feature, quiet=quiet)
        with working(f"Copying parses and records from {source.path}"):
            _copy_parses_and_records(source, target)
    with working("Copying the list of failed videos"):
        _copy_failures(sources, target, features)
    return copied_counts
