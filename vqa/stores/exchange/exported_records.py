"""The questions, dialogues and parses that `vqa store export --questions` carries.

Tables travel column by column with all their attributes, so a run in the importing store gets the
same splits, batches and digests. An index lists the files, with the SHA-256 of each.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from vqa.common.console import working
from vqa.common.errors import VideoError, VqaError, list_first_few
from vqa.stores.exchange.public_paths import PublicPaths, recipe_without_folders
from vqa.stores.exchange.sources import FileReader
from vqa.stores.features import parses, tables
from vqa.stores.features.attributes import SplitAttributes
from vqa.stores.features.nodes import escape_name
from vqa.stores.features.store import Recipe, Store
from vqa.stores.features.tables import Column, Table

INDEX_FILE = "records.json"


def _split_file(dataset: str, split: str) -> str:
    return f"records/{escape_name(dataset)}/{escape_name(split)}.json"


def _parses_file(number: int) -> str:
    return f"parses/{number}.json"


def _encode_table(table: Table) -> bytes:
    """Return a split as JSON, without the path of its annotation file."""
    attributes = {key: value for key, value in table.attributes.items() if key != "path"}
    columns = {
        name: {"values": column.distinct(), "codes": column.codes.tolist()}
        for name, column in table.columns.items()
    }
    return json.dumps({"attributes": attributes, "columns": columns}).encode()


def _decode_table(document: dict[str, Any]) -> Table:
    """Rebuild a split from its JSON. Raise ValueError for a field that records do not have."""
    attributes = document["attributes"]
    known_fields = {field.name for field in fields(tables.RECORD_TYPES[attributes["kind"]])}
    columns = {}
    for name, column in document["columns"].items():
        if name not in known_fields:
            raise ValueError(f"this vqa does not know the field {name}")
        values = np.array([tables.to_json(value) for value in column["values"]], object)
        columns[name] = Column(codes=np.array(column["codes"], np.int32), values=values)
    return Table(columns, attributes)


def _encode_parses(block: parses.Block) -> bytes:
    """Return a block of parses as a JSON object from each text to its rows."""
    rows_of_texts = [rows.tolist() for rows in np.split(block.words, block.ends[:-1])]
    return json.dumps(dict(zip(block.texts, rows_of_texts, strict=True))).encode()


def record_files(store: Store, public_paths: PublicPaths) -> Iterator[tuple[str, bytes]]:
    """Yield the name and the content of each file of records and parses, and last the index."""
    datasets = {}
    for dataset in tables.datasets(store):
        hash_by_split = {}
        splits = public_paths.shorten_records(tables.read_dataset(store, dataset))
        for split, table in splits.items():
            content = _encode_table(table)
            hash_by_split[split] = hashlib.sha256(content).hexdigest()
            yield _split_file(dataset, split), content
        is_parsing_off = parses.is_parsing_off(store, dataset)
        datasets[dataset] = {"splits": hash_by_split, "parsing_off": is_parsing_off}
    block_hashes = []
    for number, block_name in enumerate(parses.block_names(store)):
        content = _encode_parses(parses.read_block(store, block_name))
        block_hashes.append(hashlib.sha256(content).hexdigest())
        yield _parses_file(number), content
    parser = recipe_without_folders(store.recipe("parses"))
    index = {"datasets": datasets, "parser": parser, "parses": block_hashes}
    yield INDEX_FILE, json.dumps(index).encode()


def _contradict(first: SplitAttributes, second: SplitAttributes) -> bool:
    """Return whether two splits came from different files, or have different gold evidence."""
    if first["source"]["fingerprint"] != second["source"]["fingerprint"]:
        return True
    evidence_digests = {first.get("evidence"), second.get("evidence")} - {None}
    return len(evidence_digests) > 1


@dataclass(frozen=True)
class ExportedRecords:
    """The records and parses of an export, once they have been read and checked."""

    datasets: dict[str, dict[str, Table]]  # data set -> split -> its records
    unparsed_datasets: set[str]  # those that were stored with `--parser none`
    parser: Recipe | None
    parse_blocks: list[dict[str, np.ndarray]]  # text -> its parse

    def conflicting_datasets(self, store: Store) -> list[str]:
        """Return the data sets of which the store has a split that came from another file."""
        conflicts = []
        for dataset, splits in self.datasets.items():
            stored_splits = tables.readable_splits(store, dataset)
            for split in splits.keys() & stored_splits.keys():
                if _contradict(splits[split].attributes, stored_splits[split]):
                    conflicts.append(dataset)
                    break
        return conflicts

    def require_room(self, store: Store, *, replace: bool) -> None:
        """Raise VqaError if the store has another parser, or, without `replace`, other records."""
        if self.parser:
            store.check_recipe("parses", self.parser)
        if not replace and (conflicts := self.conflicting_datasets(store)):
            raise VqaError(
                f"{store.path} already has other records of {list_first_few(conflicts)}. To keep "
                "both, choose another --store. To import only the features, pass --no-questions. "
                "To discard all the stored splits of those data sets, pass --replace."
            )

    def write(self, store: Store) -> None:
        """Store the splits and parses that the store lacks, and replace conflicting data sets."""
        for dataset in self.conflicting_datasets(store):
            store.remove(store.node("records", dataset))
        for dataset, splits in self.datasets.items():
            is_new = not tables.splits(store, dataset)
            for split, table in splits.items():
                if tables.lacks_split(store, dataset, split, table.attributes):
                    tables.write_table(store, dataset, split, table)
            if is_new:
                parses.set_parsing_off(store, dataset, declined=dataset in self.unparsed_datasets)
        if self.parser:
            store.ensure_set("parses", self.parser)
        with working("Storing the parses"):
            for block in self.parse_blocks:
                parses.write_block(store, block)


def _read_checked(read_file: FileReader, name: str, sha256: str) -> dict[str, Any]:
    """Read a JSON file of the export. Raise ValueError unless it has the hash in the index."""
    content = read_file(name)
    if hashlib.sha256(content).hexdigest() != sha256:
        raise ValueError(f"{name} is not as it was exported")
    return json.loads(content)


def _read_listed_files(read_file: FileReader) -> ExportedRecords:
    """Read the index, and then each file that it lists."""
    index = json.loads(read_file(INDEX_FILE))
    datasets = {}
    for dataset, entry in index["datasets"].items():
        if not dataset or "" in entry["splits"]:
            raise ValueError("a data set or a split has no name")
        datasets[dataset] = {
            split: _decode_table(_read_checked(read_file, _split_file(dataset, split), sha256))
            for split, sha256 in entry["splits"].items()
        }
    parse_blocks = []
    for number, sha256 in enumerate(index["parses"]):
        rows_by_text = _read_checked(read_file, _parses_file(number), sha256)
        parse_blocks.append(
            {text: np.array(rows).reshape(-1, 3) for text, rows in rows_by_text.items()}
        )
    return ExportedRecords(
        datasets=datasets,
        unparsed_datasets={name for name in datasets if index["datasets"][name]["parsing_off"]},
        parser=index["parser"],
        parse_blocks=parse_blocks,
    )


def read_records(read_file: FileReader, path: Path) -> ExportedRecords:
    """Read the records and parses of the export at `path`. Raise VqaError if any is damaged."""
    try:
        with working(f"Reading the questions in {path}"):
            return _read_listed_files(read_file)
    except (VideoError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise VqaError(
            f"The questions in {path} cannot be read ({error!s:.200}). Copy the export again, or "
            "import only its features with --no-questions."
        ) from None
