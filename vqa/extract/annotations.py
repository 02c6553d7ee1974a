"""Puts the records of annotation files into the store, unless they are there already.

A source is `nearby` if its file was found among the videos, and the user did not name it.
"""

from collections.abc import Iterable
from itertools import combinations
from typing import NamedTuple

from vqa.common.console import say, warn, working
from vqa.common.errors import VqaError, list_first_few
from vqa.common.files import json_digest, sha256
from vqa.datasets.layouts import with_read_options
from vqa.datasets.read_options import ReadOptions
from vqa.datasets.source import AnnotationSource
from vqa.extract.annotation_tables import FileDigests, file_digests, read_tables
from vqa.stores import migrations
from vqa.stores.features import nodes, tables
from vqa.stores.features.attributes import AnnotationFile, SplitAttributes
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table

SplitKey = tuple[str, str]  # data set and split
Tables = dict[SplitKey, Table]
StoredFiles = dict[SplitKey, AnnotationFile]


class _FileSplits(NamedTuple):
    """The splits of one annotation file."""

    names: list[str]
    new_tables: Tables  # empty if the store already has these splits


def _list_stored_files(store: Store) -> StoredFiles:
    """Return the annotation file that each readable split of the store came from."""
    stored_files = {}
    for dataset in nodes.children(store.node("records")):
        for split, attributes in tables.readable_splits(store, dataset).items():
            stored_files[dataset, split] = attributes["source"]
    return stored_files


def _is_completely_stored(store: Store, dataset: str, file: AnnotationFile) -> bool:
    """Return whether every split of this version of a file is in the store, and is undamaged."""
    for split in file["splits"]:
        attributes = tables.verified_attributes(store, dataset, split)
        if attributes is None or attributes["source"] != file:
            return False
    return True


def _find_stored_copy(store: Store, dataset: str, digests: FileDigests) -> SplitAttributes | None:
    """Return the attributes of one split of a file, if the store has all of that file's splits."""
    stored_splits = tables.readable_splits(store, dataset).values()
    for fingerprint in migrations.possible_fingerprints(digests.with_options):
        matches = [
            split for split in stored_splits if split["source"]["fingerprint"] == fingerprint
        ]
        if matches and _is_completely_stored(store, dataset, matches[0]["source"]):
            return matches[0]
    return None


def _read_unless_stored(
    store: Store | None, source: AnnotationSource, digests: FileDigests
) -> _FileSplits:
    """Return a file's splits, with a table for each unless the store already has the records."""
    stored = _find_stored_copy(store, source.dataset, digests) if store else None
    if stored and not migrations.may_lack_fields(stored):
        return _FileSplits(stored["source"]["splits"], new_tables={})

    table_by_split = read_tables(source, digests)
    fingerprints = {table.attributes["source"]["fingerprint"] for table in table_by_split.values()}
    if stored and fingerprints <= {stored["source"]["fingerprint"]}:  # No field was lacking.
        return _FileSplits(stored["source"]["splits"], new_tables={})
    new_tables = {(source.dataset, split): table for split, table in table_by_split.items()}
    return _FileSplits(list(table_by_split), new_tables)


def _earlier_version(source: AnnotationSource, stored_files: StoredFiles) -> AnnotationFile | None:
    """Return the stored file that has this source's data set and file name, if there is one."""
    for (dataset, _), file in stored_files.items():
        if dataset == source.dataset and file["name"] == source.path.name:
            return file
    return None


def _with_earlier_options(source: AnnotationSource, stored_files: StoredFiles) -> AnnotationSource:
    """Give a source the reading options that its file was stored with, where the user gave none.

    The earlier --column options are reused only for a file that the user did not name this time.
    """
    earlier = _earlier_version(source, stored_files)
    if earlier is None:
        return source
    columns = source.reading.columns
    if source.found_among_videos and not columns:
        columns = earlier.get("columns", {})
    options = earlier.get("reading", {}) | source.reading.remembered()
    if options == source.reading.remembered() and columns == source.reading.columns:
        return source
    options["unlabelled"] = tuple(options.get("unlabelled", ()))
    return with_read_options(source, ReadOptions(columns, **options))


def _is_stored_under_other_name(
    source: AnnotationSource, content: str, stored_files: StoredFiles
) -> bool:
    """Return whether a file with this content is stored, but as another data set or split."""
    earlier_uses = [
        file["given_as"] for file in stored_files.values() if file.get("content") == content
    ]
    return bool(earlier_uses) and [source.dataset, source.split] not in earlier_uses


def _other_files_replaced(
    source: AnnotationSource, new_tables: Tables, stored_files: StoredFiles
) -> set[str]:
    """Return the names of the other files whose stored splits these tables would replace."""
    names = {stored_files[key]["name"] for key in new_tables if key in stored_files}
    return names - {source.path.name}


def read_changed(store: Store | None, sources: Iterable[AnnotationSource]) -> Tables:
    """Read the files that are new or have changed since they were stored. Return their tables.

    Nothing is written yet, so a bad row in any file leaves the store as it was. A file that the
    user did not name is skipped if it would contradict what an earlier command stored.
    """
    stored_files = _list_stored_files(store) if store else {}
    changed_tables: Tables = {}
    source_by_split: dict[SplitKey, AnnotationSource] = {}
    for source in sources:
        with working(f"Hashing {source.path}"):
            file_hashes = [sha256(path) for path in (source.path, *source.companions)]
        if source.found_among_videos and _is_stored_under_other_name(
            source, json_digest(file_hashes), stored_files
        ):
            continue
        source = _with_earlier_options(source, stored_files)
        splits = _read_unless_stored(store, source, file_digests(source, file_hashes))
        replaced_files = _other_files_replaced(source, splits.new_tables, stored_files)
        if source.found_among_videos and replaced_files:
            warn(
                f"Passed over: {source.path} would replace the records from "
                f"{list_first_few(replaced_files)}. If it should, name it with --annotations."
            )
            continue
        for split in splits.names:
            first_source = source_by_split.setdefault((source.dataset, split), source)
            if first_source is not source:
                raise VqaError(
                    f"{first_source.path} and {source.path} both hold the {split} split of "
                    f"{source.dataset}. Extract each under its own --dataset NAME."
                )
        changed_tables |= splits.new_tables
    return changed_tables


def describe(dataset: str, split: str, table: Table) -> str:
    """Describe a split in a line, such as "msvd test: 80 questions on 9 videos, from test.json"."""
    attributes = table.attributes
    counts = f"{len(table):,} {attributes['kind']} on {attributes['videos']:,} videos"
    unlabelled = "" if attributes["labelled"] else ", unlabelled"
    return f"{dataset} {split}: {counts}{unlabelled}, from {attributes['source']['name']}"


def _remove_dropped_splits(store: Store, dataset: str, split: str, new_tables: Tables) -> None:
    """Delete the splits that an earlier version of this split's file had, and the new one lacks.

    Their records may have moved to another split, and would then be stored twice.
    """
    new_file = new_tables[dataset, split].attributes["source"]
    for stored_split, attributes in tables.readable_splits(store, dataset).items():
        old_file = attributes["source"]
        is_earlier_version = (
            old_file["name"] == new_file["name"]
            and old_file["fingerprint"] != new_file["fingerprint"]
            and split in old_file["splits"]
        )
        if is_earlier_version and (dataset, stored_split) not in new_tables:
            store.remove(store.node("records", dataset, stored_split))


def _describe_replacement(store: Store, dataset: str, split: str, table: Table) -> str:
    """Return a remark on the stored records that a table is about to replace, or "" if none."""
    stored = tables.readable_splits(store, dataset).get(split)
    if stored is None or stored["source"] == table.attributes["source"]:
        return ""
    if stored["source"]["name"] == table.attributes["source"]["name"]:
        return " (updated)"
    return f" (replacing the records from {stored['source']['name']})"


def _videos_of_split(store: Store, dataset: str, split: str) -> set[str]:
    """Return the videos that a stored split is about, each by its path if a record gives one."""
    mentions = tables.read_video_columns(store, dataset, split).combined("video", "path")
    return {path or video for video, path in mentions.distinct()}


def _warn_of_shared_videos(store: Store, dataset: str) -> None:
    """Warn if two splits of a data set have videos in common, unless both are test splits."""
    videos = {
        split: _videos_of_split(store, dataset, split) for split in tables.splits(store, dataset)
    }
    for first, second in combinations(videos, 2):
        shared = sorted(videos[first] & videos[second])
        if shared and not (first.startswith("test") and second.startswith("test")):
            warn(
                f"Warning: {len(shared):,} videos of {dataset} are in both {first} and {second} "
                f"({list_first_few(shared)}). Scores on them will be too high."
            )


def write(store: Store, new_tables: Tables) -> None:
    """Store the tables that `read_changed` returned, and print a line about each."""
    for (dataset, split), table in new_tables.items():
        remark = _describe_replacement(store, dataset, split, table)
        _remove_dropped_splits(store, dataset, split, new_tables)
        tables.write_table(store, dataset, split, table)
        say(describe(dataset, split, table) + remark)
    for dataset in sorted({dataset for dataset, _ in new_tables}):
        with working(f"Comparing the videos of the splits of {dataset}"):
            _warn_of_shared_videos(store, dataset)
