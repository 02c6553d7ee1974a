"""Put annotation files into the store, unless they are there already."""

from collections.abc import Iterable
from itertools import combinations
from typing import Any

from vqa.common.console import say, warn
from vqa.common.errors import VqaError, some
from vqa.common.files import digest, sha256
from vqa.datasets import labels
from vqa.datasets.layouts import again
from vqa.datasets.reading import Reading
from vqa.datasets.source import AnnotationSource
from vqa.stores.features import nodes, tables
from vqa.stores.features.store import Store
from vqa.stores.features.tables import Table, TableBuilder

Tables = dict[tuple[str, str], Table]  # by data set and split


def _origins(store: Store) -> dict[tuple[str, str], dict[str, Any]]:
    """The file that each readable split came from."""
    return {
        (dataset, split): tables.split_attributes(store, dataset, split)["source"]
        for dataset in nodes.children(store.node("records"))
        for split in tables.splits(store, dataset)
        if nodes.intact(store.node("records", dataset, split))
    }


def _stored(store: Store, dataset: str, fingerprint: str) -> list[str]:
    """The splits that came from this very file, if all of them are sound."""
    for split in tables.splits(store, dataset):
        if nodes.intact(store.node("records", dataset, split)):
            attributes = tables.split_attributes(store, dataset, split)
            if attributes["source"]["fingerprint"] == fingerprint:
                splits: list[str] = attributes["source"]["splits"]
                found = (tables.sound_attributes(store, dataset, name) for name in splits)
                whole = all(one and one["source"] == attributes["source"] for one in found)
                return splits if whole else []
    return []


def _fingerprints(source: AnnotationSource, files: list[str]) -> tuple[str, str]:
    """As format 1 had it; and for records that its reader would have made otherwise."""
    choices = source.reading.remembered()
    deciding: list[object] = [files, source.split, source.attributes, source.reading.columns]
    if choices:
        deciding.append(choices)
    plain = digest(deciding)
    return plain, digest([plain, 2])


def _read(source: AnnotationSource, fingerprints: tuple[str, str], content: str) -> Tables:
    builders, differs = dict[str, TableBuilder](), False
    for own_split, record in labels.watching(source):
        differs |= (
            record.start is not None
            or "/" in record.video
            or bool(getattr(record, "other_answers", ()))
        )
        split = own_split or source.split or "train"
        if split not in builders:
            builders[split] = TableBuilder(record)
        builders[split].add(record, source.path)
    origin: dict[str, Any] = {
        "name": source.path.name,
        "fingerprint": fingerprints[differs],
        "splits": sorted(builders),
    }
    origin |= {"content": content, "given_as": [source.dataset, source.split or ""]}
    if choices := source.reading.remembered():
        origin["reading"] = choices
    if source.reading.columns:
        origin["columns"] = dict(source.reading.columns)
    read = {}
    for split, builder in builders.items():
        layout = {"official": source.official, "benchmark": source.benchmark}
        table = builder.build({**source.attributes, "source": origin, **layout})
        if builder.repeats:
            warn(f"{source.path}: repeated records are kept once ({some(builder.repeats)}).")
        bare = len(table) - builder.labelled
        if not builder.labelled and not split.startswith("test"):
            raise VqaError(
                f"{source.path} has no answers, so it cannot be a {split} split. To have it "
                f"answered, give it as --annotations test={source.path}, or to `vqa predict`. If "
                "it has answers, name their column with --column answer=NAME."
            )
        if bare and builder.labelled and not source.reading.unlabelled:
            raise VqaError(
                f"{source.path}: {bare:,} of its {len(table):,} {split} records have no answer. "
                "Fill them in, or pass --unlabelled '' to leave them unscored."
            )
        read[source.dataset, split] = table
    return read


def _as_before(
    source: AnnotationSource, origins: dict[tuple[str, str], dict[str, Any]]
) -> AnnotationSource:
    """With the choices that were made for this file earlier, where this command makes none."""
    same = (
        one
        for (name, _), one in origins.items()
        if (name, one["name"]) == (source.dataset, source.path.name)
    )
    origin, columns = next(same, {}), source.reading.columns
    if source.nearby and not columns:  # One that is named anew is mapped anew.
        columns = origin.get("columns", {})
    choices = origin.get("reading", {}) | source.reading.remembered()
    if (choices, columns) == (source.reading.remembered(), source.reading.columns):
        return source
    choices["unlabelled"] = tuple(choices.get("unlabelled", ()))
    return again(source, Reading(columns, **choices))


def _new_or_kept(
    store: Store | None, source: AnnotationSource, fingerprints: tuple[str, str], content: str
) -> tuple[Tables, list[str]]:
    """The file's tables; or, if the store has them, their splits."""
    for fingerprint in reversed(fingerprints):
        if store and (kept := _stored(store, source.dataset, fingerprint)):
            if source.official or "fields" in tables.split_attributes(
                store, source.dataset, kept[0]
            ):
                return {}, kept
            new = _read(source, fingerprints, content)  # Format 1 may have dropped columns.
            same = all(
                one.attributes["source"]["fingerprint"] == fingerprint for one in new.values()
            )
            return ({}, kept) if same else (new, [])
    return _read(source, fingerprints, content), []


def read_changed(store: Store | None, sources: Iterable[AnnotationSource]) -> Tables:
    """Read every new or changed file before anything is written, so a bad row loses nothing."""
    read: Tables = {}
    owners: dict[tuple[str, str], AnnotationSource] = {}
    origins = _origins(store) if store else {}
    for source in sources:
        files = [sha256(path) for path in (source.path, *source.companions)]
        content = digest(files)
        uses = [one["given_as"] for one in origins.values() if one.get("content") == content]
        if source.nearby and uses and [source.dataset, source.split] not in uses:
            continue  # An earlier command said what this file is.
        source = _as_before(source, origins)
        new, kept = _new_or_kept(store, source, _fingerprints(source, files), content)
        displaced = {origins[key]["name"] for key in new if key in origins} - {source.path.name}
        if source.nearby and displaced:
            warn(
                f"Passed over: {source.path} would replace the records from {some(displaced)}. "
                "If it should, name it with --annotations."
            )
            continue
        for key in [*new, *((source.dataset, split) for split in kept)]:
            if owners.setdefault(key, source) is not source:
                raise VqaError(
                    f"{owners[key].path} and {source.path} both hold the {key[1]} split of "
                    f"{key[0]}. Extract each under its own --dataset NAME."
                )
        read |= new
    return read


def describe(dataset: str, split: str, table: Table) -> str:
    facts = table.attributes
    return (
        f"{dataset} {split}: {len(table):,} {facts['kind']} on {facts['videos']:,} videos"
        f"{'' if facts['labelled'] else ', unlabelled'}, from {facts['source']['name']}"
    )


def write(store: Store, read: Tables) -> None:
    for (dataset, split), table in read.items():
        source, replaced = table.attributes["source"], ""
        for other in tables.splits(store, dataset):
            if not nodes.intact(store.node("records", dataset, other)):
                continue
            earlier = tables.split_attributes(store, dataset, other)["source"]
            if other == split and earlier != source:
                replaced = f" (in place of those from {earlier['name']})"
            elif (
                earlier["name"] == source["name"]
                and earlier["fingerprint"] != source["fingerprint"]
                and split in earlier["splits"]
                and (dataset, other) not in read
            ):
                # The file no longer holds this split, and its rows may now be in another.
                tables.remove_table(store, dataset, other)
        tables.write_table(store, dataset, split, table)
        say(describe(dataset, split, table) + replaced)
    for dataset in sorted({dataset for dataset, _ in read}):
        videos = {
            split: {
                path or video
                for video, path in tables.naming(store, dataset, split)
                .combined("video", "path")
                .distinct()
            }
            for split in tables.splits(store, dataset)
        }
        for one, other in combinations(videos, 2):
            shared = sorted(videos[one] & videos[other])
            if shared and not (one.startswith("test") and other.startswith("test")):
                warn(
                    f"Warning: {len(shared):,} videos of {dataset} are in both {one} and {other} "
                    f"({some(shared)}). Scores on them will be too high."
                )
