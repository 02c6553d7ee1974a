"""Puts the records of annotation files into the store, unless they are there already.

A source is `nearby` if its file was found among the videos, and the user did not name it.
"""

from collections.abc import Iterable, Mapping
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from vqa.common.console import say, warn, working
from vqa.common.errors import VqaError, list_first_few
from vqa.common.files import json_digest, sha256
from vqa.datasets.evidence_files import unmatched_evidence_error
from vqa.datasets.layouts import with_read_options
from vqa.datasets.read_options import ReadOptions
from vqa.datasets.source import AnnotationSource
from vqa.extract.annotation_tables import FileDigests, evidence_digest, file_digests, read_tables
from vqa.extract.replacing import (
    SplitKey,
    StoredSplits,
    Tables,
    displaced_splits,
    list_stored_splits,
    other_files_replaced,
    refuse_replacing_other_files,
)
from vqa.stores import migrations
from vqa.stores.features import tables
from vqa.stores.features.attributes import AnnotationFile, SplitAttributes, is_same_file
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table


class _FileSplits(NamedTuple):
    """The splits of one annotation file."""

    names: list[str]
    new_tables: Tables  # empty if the store already has these splits


def _is_completely_stored(store: Store, dataset: str, file: AnnotationFile) -> bool:
    """Return whether every split of this version of an annotation file is stored, undamaged."""
    for split in file["splits"]:
        attributes = tables.verified_attributes(store, dataset, split)
        # A split's "source" describes the file that it was read from.
        if attributes is None or attributes["source"] != file:
            return False
    return True


def _find_stored_copy(store: Store, dataset: str, digests: FileDigests) -> SplitAttributes | None:
    """Look for an annotation file in the store, by the digest of its bytes and reading options.

    Return the attributes of one of its splits if all of them are stored, and otherwise None.
    """
    stored_splits = tables.readable_splits(store, dataset).values()
    # Each store format turns the digest into a fingerprint in its own way.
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
    """Return an annotation file's split names, and their tables unless the store has them."""
    stored = _find_stored_copy(store, source.dataset, digests) if store else None
    if stored and evidence_digest(source) not in (None, stored.get("evidence")):
        stored = None  # The records are the same, but their gold evidence is new.
    if stored and not migrations.may_lack_fields(stored):
        return _FileSplits(names=stored["source"]["splits"], new_tables={})

    # The file is new, or an old release stored it and may have ignored some of its columns.
    table_by_split = read_tables(source, digests)
    fingerprints = {table.attributes["source"]["fingerprint"] for table in table_by_split.values()}
    # An unchanged fingerprint shows that the stored copy lacks nothing after all.
    if stored and fingerprints <= {stored["source"]["fingerprint"]}:
        return _FileSplits(names=stored["source"]["splits"], new_tables={})
    for table in table_by_split.values():
        table.attributes["path"] = str(source.path.absolute())
    new_tables = {(source.dataset, split): table for split, table in table_by_split.items()}
    return _FileSplits(names=list(table_by_split), new_tables=new_tables)


def _earlier_version(
    source: AnnotationSource, content: str, stored_splits: StoredSplits
) -> AnnotationFile | None:
    """Return the stored annotation file that `source` is a copy or a new version of, if any.

    `content` is the digest of the bytes of the source's file.
    """
    for (dataset, _), attributes in stored_splits.items():
        file = attributes["source"]
        if dataset != source.dataset or file["name"] != source.path.name:
            continue
        # Old releases did not record the path, so the file's name has to do.
        may_be_same_file = "path" not in attributes or is_same_file(attributes["path"], source.path)
        if may_be_same_file or file.get("content") == content:
            return file
    return None


def _with_earlier_options(
    source: AnnotationSource, earlier: AnnotationFile | None
) -> AnnotationSource:
    """Give a source the reading options that its file was stored with, where the user gave none.

    The earlier --column options are reused only for a file that the user did not name this time.
    """
    if earlier is None:
        return source
    columns = source.reading.columns
    if source.found_among_videos and not columns:
        columns = earlier.get("columns", {})
    given_options = source.reading.remembered()
    # The options that the user gave this time override the stored ones.
    options = earlier.get("reading", {}) | given_options
    if options == given_options and columns == source.reading.columns:
        return source
    options["unlabelled"] = tuple(options.get("unlabelled", ()))  # JSON stored it as a list.
    return with_read_options(source, ReadOptions(columns=columns, **options))


def _is_stored_under_other_name(
    source: AnnotationSource, content: str, stored_splits: StoredSplits
) -> bool:
    """Return whether a file with this content is stored, but as another data set or split.

    `content` is the digest of the bytes of the annotation file.
    """
    files = [attributes["source"] for attributes in stored_splits.values()]
    # "given_as" is the [data set, split] that the user stored a file as.
    earlier_uses = [file["given_as"] for file in files if file.get("content") == content]
    return bool(earlier_uses) and [source.dataset, source.split] not in earlier_uses


def _require_named_evidence_used(
    source_by_split: Mapping[SplitKey, AnnotationSource], stored: StoredSplits, changed: Tables
) -> None:
    """Raise if the user named files of evidence, and none of these splits has any."""
    named = {path for source in source_by_split.values() for path in source.reading.evidence_files}
    attributes = stored | {key: table.attributes for key, table in changed.items()}
    if named and not any("gold_evidence" in attributes[key]["fields"] for key in source_by_split):
        raise unmatched_evidence_error(sorted(named))


def read_changed(
    store: Store | None, sources: Iterable[AnnotationSource], *, replace: bool = False
) -> Tables:
    """Read the files that are new or have changed since they were stored. Return their tables.

    Nothing is written yet, so a bad row in any file leaves the store as it was. A file may replace
    another file's records only with `replace`. One that the user did not name is skipped if it
    would contradict a stored file of another name.
    """
    stored_splits = list_stored_splits(store) if store else {}
    changed_tables: Tables = {}
    source_by_split: dict[SplitKey, AnnotationSource] = {}
    for source in sources:
        with working(f"Hashing {source.path}"):
            file_hashes = [sha256(path) for path in (source.path, *source.companions)]
        content = json_digest(file_hashes)
        if source.found_among_videos and _is_stored_under_other_name(
            source, content, stored_splits
        ):
            continue
        earlier_version = _earlier_version(source, content, stored_splits)
        source = _with_earlier_options(source, earlier_version)
        splits = _read_unless_stored(store, source, file_digests(source, file_hashes))
        replaced_files = other_files_replaced(splits.new_tables, stored_splits)
        other_names = {Path(file).name for file in replaced_files} - {source.path.name}
        if source.found_among_videos and other_names:
            warn(
                f"Passed over: {source.path} would replace the records from "
                f"{list_first_few(other_names)}. To store it, name it with --annotations."
            )
            continue
        if not replace:
            refuse_replacing_other_files(splits.new_tables, stored_splits)
        for split in splits.names:
            first_source = source_by_split.setdefault((source.dataset, split), source)
            if first_source is not source:
                raise VqaError(
                    f"{first_source.path} and {source.path} both hold the {split} split of "
                    f"{source.dataset}. Extract each under its own --dataset NAME."
                )
        changed_tables |= splits.new_tables
    _require_named_evidence_used(source_by_split, stored_splits, changed_tables)
    return changed_tables


def describe(dataset: str, split: str, table: Table) -> str:
    """Describe a split in a line, such as "msvd test: 80 questions on 9 videos, from test.json"."""
    attributes = table.attributes
    counts = f"{len(table):,} {attributes['kind']} on {attributes['videos']:,} videos"
    unlabelled = "" if attributes["labelled"] else ", unlabelled"
    if evidence := table.columns.get("gold_evidence"):
        counts += f", {evidence.map(bool, bool).sum():,} with evidence"
    return f"{dataset} {split}: {counts}{unlabelled}, from {attributes['source']['name']}"


def _describe_replacement(stored: SplitAttributes | None, table: Table) -> str:
    """Return a remark on the stored records that a table is about to replace, or "" if none."""
    if stored is None or stored["source"] == table.attributes["source"]:
        return ""
    if is_same_file(stored.get("path"), Path(table.attributes["path"])):
        return " (updated)"
    return f" (replacing the records from {stored.get('path', stored['source']['name'])})"


def _videos_of_split(store: Store, dataset: str, split: str) -> set[str]:
    """Return the videos that a stored split is about, each by its path if a record gives one."""
    table = tables.read_video_columns(store, dataset, split)
    names_and_paths = table.combined("video", "path").distinct()
    return {path or name for name, path in names_and_paths}


def _warn_of_shared_videos(store: Store, dataset: str) -> None:
    """Warn if two splits of a data set have videos in common, unless both are test splits."""
    videos = {
        split: _videos_of_split(store, dataset, split) for split in tables.splits(store, dataset)
    }
    for first, second in combinations(videos, 2):
        shared = sorted(videos[first] & videos[second])
        if shared and not (first.startswith("test") and second.startswith("test")):
            warn(
                f"{len(shared):,} videos of {dataset} are in both {first} and {second} "
                f"({list_first_few(shared)}). Training needs `--set data.shared_videos=drop`, or "
                "`keep`."
            )


def write(store: Store, new_tables: Tables, *, replace: bool = False) -> None:
    """Write tables of records to the store, each as one split, and print a line about each.

    They may overwrite the records of another annotation file only with `replace`.
    """
    stored_splits = list_stored_splits(store)
    if not replace:  # Another job may have stored a file since this one made its plan.
        refuse_replacing_other_files(new_tables, stored_splits)
    for (dataset, split), table in new_tables.items():
        remark = _describe_replacement(stored_splits.get((dataset, split)), table)
        # Remove the splits of the file's earlier version, unless they are about to be rewritten.
        for key in displaced_splits((dataset, split), table, stored_splits):
            if key not in new_tables:
                store.remove(store.node("records", *key))
        tables.write_table(store, dataset, split, table)
        say(describe(dataset, split, table) + remark)
    for dataset in sorted({dataset for dataset, _ in new_tables}):
        with working(f"Comparing the videos of the splits of {dataset}"):
            _warn_of_shared_videos(store, dataset)
