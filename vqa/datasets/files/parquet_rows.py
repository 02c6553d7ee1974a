"""The rows of a Parquet file, or of the shards in which the Hugging Face hub keeps a split."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vqa.common.errors import VqaError
from vqa.datasets.files.rows import (
    NotAnnotationsError,
    Row,
    check_unpacked_size,
    normalise_column_name,
)

if TYPE_CHECKING:
    from pyarrow import Schema
    from pyarrow.parquet import FileMetaData, ParquetFile

# Such as train-00000-of-00004.parquet, perhaps with a hash before the suffix.
_SHARD_NAME = re.compile(r"(?P<split>.*)-\d{5}-of-(?P<count>\d{5})(?:-[0-9a-f]+)?\.parquet")
_ROWS_PER_BATCH = 16  # Few, so that the size limit is checked before much is unpacked.
_MIN_BYTES_PER_VALUE = 4


def find_shards(path: Path) -> tuple[Path, ...]:
    """Return all the shards of the split that `path` belongs to, in order, or else `path` alone."""
    name = _SHARD_NAME.fullmatch(path.name)
    if not name:
        return (path,)
    shards = []
    for sibling in sorted(path.parent.iterdir()):
        sibling_name = _SHARD_NAME.fullmatch(sibling.name)
        if sibling_name and sibling_name.group("split", "count") == name.group("split", "count"):
            shards.append(sibling)
    expected_count = int(name["count"])
    if len(shards) != expected_count:
        raise VqaError(
            f"{path} is one of {expected_count} shards, but its folder has {len(shards)}. Download "
            "the others; or, to use this one alone, rename it."
        )
    return tuple(shards)


def parquet_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of a Parquet file, or of all the shards of its split if it is a shard."""
    from pyarrow import ArrowException

    for shard in find_shards(path):
        try:
            yield from _shard_rows(shard)
        except (ArrowException, OSError) as error:
            raise NotAnnotationsError(
                f"{shard} is not a whole Parquet file ({error!s:.100}). Download it again."
            ) from None


def _shard_rows(path: Path) -> Iterator[Row]:
    """Yield the rows of one Parquet file, without its binary columns and pandas' index."""
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    columns = _non_binary_columns(metadata)
    check_unpacked_size(path, _declared_size(metadata, list(columns)))
    column_paths = list(columns.values())
    # Dictionary encoding holds a repeated text once, until its rows are converted and measured.
    with parquet.ParquetFile(
        path, read_dictionary=column_paths, page_checksum_verification=True
    ) as file:
        class_names = _class_names_by_column(file.schema_arrow)
        for number, record in enumerate(_read_records(path, file, column_paths), 1):
            cells = {
                normalise_column_name(name): _decode_cell(value, class_names.get(name))
                for name, value in record.items()
                if not name.startswith("__index")
            }
            yield Row(path, f"row {number}", cells)


def _non_binary_columns(metadata: FileMetaData) -> dict[int, str]:
    """Return the dotted path of each column by its index, except raw bytes such as videos."""
    columns = {}
    for index in range(metadata.num_columns):
        schema = metadata.schema.column(index)
        is_binary = schema.physical_type == "BYTE_ARRAY" and str(schema.logical_type) == "None"
        if not is_binary:
            columns[index] = schema.path
    return columns


def _declared_size(metadata: FileMetaData, column_indices: list[int]) -> int:
    """Return the bytes that these columns take at least when unpacked, by the file's metadata."""
    total_bytes = 0
    for group_index in range(metadata.num_row_groups):
        row_group = metadata.row_group(group_index)
        for column_index in column_indices:
            chunk = row_group.column(column_index)
            total_bytes += max(
                chunk.total_uncompressed_size, _MIN_BYTES_PER_VALUE * chunk.num_values
            )
    return total_bytes


def _read_records(path: Path, file: ParquetFile, columns: list[str]) -> Iterator[dict[str, Any]]:
    """Yield each row as a dict, and refuse the file once the rows so far pass the size limit.

    The metadata counts a repeated text only once, so the real size can be far greater.
    """
    unpacked_bytes = 0
    for group_index in range(file.metadata.num_row_groups):
        for batch in file.read_row_group(group_index, columns).to_batches(_ROWS_PER_BATCH):
            records = batch.to_pylist()
            unpacked_bytes += len(str(records))
            check_unpacked_size(path, unpacked_bytes)
            yield from records


def _class_names_by_column(schema: Schema) -> dict[str, list[str]]:
    """Return the names of the classes of each column that the hub stores as class numbers."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature["names"] for name, feature in features.items() if "names" in feature}
    except (KeyError, TypeError, ValueError, AttributeError):  # The file is not from the hub.
        return {}


def _decode_cell(value: object, class_names: list[str] | None) -> object:
    """Replace an embedded video or picture by its path, and a class number by the class's name."""
    if isinstance(value, dict) and set(value) == {"path"}:  # Its bytes were not read.
        return value["path"]
    if class_names and isinstance(value, int):
        return class_names[value] if 0 <= value < len(class_names) else None
    return value
