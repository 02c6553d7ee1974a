"""Reads one annotation file into a table for each of its splits."""

from typing import NamedTuple

from vqa.common.console import warn, working
from vqa.common.errors import VqaError, list_first_few
from vqa.common.files import json_digest, sha256
from vqa.datasets import labels
from vqa.datasets.source import AnnotationSource
from vqa.stores import migrations
from vqa.stores.features.attributes import AnnotationFile
from vqa.stores.features.table_builder import TableBuilder
from vqa.stores.features.tables import Table


class FileDigests(NamedTuple):
    """The digests by which a store recognises an annotation file and its companion files."""

    content: str  # of their bytes alone
    with_options: str  # of their bytes, and of every option that changes the records


def file_digests(source: AnnotationSource, file_hashes: list[str]) -> FileDigests:
    """Compute the digests by which a store tells whether an annotation file has changed.

    `file_hashes` has the SHA-256 of the file, and of each other file that is read along with it.
    """
    inputs: list[object] = [file_hashes, source.split, source.attributes, source.reading.columns]
    if reading_options := source.reading.remembered():
        inputs.append(reading_options)
    return FileDigests(content=json_digest(file_hashes), with_options=json_digest(inputs))


def evidence_digest(source: AnnotationSource) -> str | None:
    """Return a digest of where a file's gold evidence comes from, or None if it has none.

    It is no part of the fingerprint, so evidence can be added to records that runs have used.
    """
    if not (source.evidence_files or source.may_have_evidence_columns):
        return None
    return json_digest(["columns", *map(sha256, source.evidence_files)])


def _describe_file(
    source: AnnotationSource, splits: list[str], fingerprint: str, content: str
) -> AnnotationFile:
    """Describe an annotation file and how it was read, to be stored with each of its splits.

    `content` is the digest of its bytes. `fingerprint` also covers the options for reading it.
    """
    description = AnnotationFile(
        name=source.path.name,
        fingerprint=fingerprint,
        splits=splits,
        content=content,
        given_as=[source.dataset, source.split or ""],  # the data set and split it was read as
    )
    if reading_options := source.reading.remembered():
        description["reading"] = reading_options
    if source.reading.columns:
        description["columns"] = dict(source.reading.columns)
    return description


def _check_answers(source: AnnotationSource, split: str, table: Table) -> None:
    """Raise if a split other than a test split has no answers, or if any has only some.

    Having only some is allowed if the user gave --unlabelled.
    """
    labelled_count = table.attributes["labelled"]
    if labelled_count == 0 and not split.startswith("test"):
        raise VqaError(
            f"{source.path} has no answers, so it cannot be a {split} split. To have it answered, "
            f"give it as --annotations test={source.path}, or to `vqa predict`. If it has "
            "answers, name their column with --column answer=NAME."
        )
    if 0 < labelled_count < len(table) and not source.reading.unlabelled:
        raise VqaError(
            f"{source.path}: {len(table) - labelled_count:,} of its {len(table):,} {split} records "
            "have no answer. Fill them in, or pass --unlabelled '' to leave them unscored."
        )


def read_tables(source: AnnotationSource, digests: FileDigests) -> dict[str, Table]:
    """Read and check all the records of an annotation file. Return a table for each split.

    `digests` identify the file, and are stored so that a later change to it is noticed.
    """
    builders: dict[str, TableBuilder] = {}
    needs_format_2 = False
    with working(f"Reading {source.path}"):
        for record_split, record in labels.read_and_check_labels(source):
            split = record_split or source.split or "train"
            if split not in builders:
                builders[split] = TableBuilder(example=record)
            builders[split].add(record, source.path)
            needs_format_2 = needs_format_2 or migrations.needs_store_format_2(record)

    # A file that store format 1 read differently gets another fingerprint, so that an older
    # store reads the file again.
    fingerprint = migrations.annotation_fingerprint(
        digests.with_options, needs_format_2=needs_format_2
    )
    file_attributes = {
        **source.attributes,
        "source": _describe_file(
            source, splits=sorted(builders), fingerprint=fingerprint, content=digests.content
        ),
        "official": source.official,  # whether the file has a benchmark's layout
        "benchmark": source.benchmark,
    }
    if digest := evidence_digest(source):
        file_attributes["evidence"] = digest
    tables = {}
    for split, builder in builders.items():
        if builder.repeated_ids:
            warn(
                f"{source.path}: repeated records are kept once "
                f"({list_first_few(builder.repeated_ids)})."
            )
        tables[split] = builder.build(file_attributes)
        if skipped_rows := source.log.bad_row_count(split):
            tables[split].attributes["skipped_rows"] = skipped_rows
        _check_answers(source, split, tables[split])
    return tables
