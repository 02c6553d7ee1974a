"""The rows of a Parquet file, or of the shards in which the Hugging Face hub keeps a split."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from vqa.common.errors import VqaError
from vqa.datasets.files.rows import (
    NotAnnotationsError,
    Row,
    check_unpacked_size,
    normalise_column_name,
)
from vqa.datasets.files.unreadable_cells import CheckedRow, UnreadableCell

if TYPE_CHECKING:
    from pyarrow import DataType, Schema
    from pyarrow.parquet import FileMetaData, ParquetFile

# Such as train-00000-of-00004.parquet, perhaps with a hash before the suffix.
_SHARD_NAME = re.compile(r"(?P<split>.*)-\d{5}-of-(?P<count>\d{5})(?:-[0-9a-f]+)?\.parquet")
_ROWS_PER_BATCH = 16  # Few, so that the size limit is checked before much is unpacked.
_MIN_BYTES_PER_VALUE = 4
_MAX_MEAN_TEXT_BYTES = 4096
_NARROW_FLOATS = {"halffloat": np.float16, "float": np.float32}  # by the name of the Arrow type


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
    """Yield the rows of one Parquet file, without its embedded media and pandas' index."""
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    columns = _columns_without_media(metadata)
    check_unpacked_size(path, _declared_size(metadata, list(columns)))
    column_paths = list(columns.values())
    # Dictionary encoding holds a repeated text once, until its rows are converted and measured.
    with parquet.ParquetFile(
        path, read_dictionary=column_paths, page_checksum_verification=True
    ) as file:
        features = _hub_features(file.schema_arrow)
        types = {field.name: field.type for field in file.schema_arrow}
        for number, record in enumerate(_read_records(path, file, column_paths), 1):
            cells = {
                normalise_column_name(name): _decode(value, types[name], features.get(name))
                for name, value in record.items()
                if not name.startswith("__index")
            }
            yield CheckedRow(path=path, where=f"row {number}", cells=cells)


def _columns_without_media(metadata: FileMetaData) -> dict[int, str]:
    """Return the dotted path of each column by its index, except raw bytes such as videos.

    Some programs save text as raw bytes too, so a column of short values is kept.
    """
    columns = {}
    for index in range(metadata.num_columns):
        schema = metadata.schema.column(index)
        is_binary = schema.physical_type == "BYTE_ARRAY" and str(schema.logical_type) == "None"
        if is_binary and (schema.path.endswith(".bytes") or _has_long_values(metadata, index)):
            continue
        columns[index] = schema.path
    return columns


def _has_long_values(metadata: FileMetaData, column_index: int) -> bool:
    """Return whether a column's values are on average longer than a question or an answer is."""
    groups = [metadata.row_group(index) for index in range(metadata.num_row_groups)]
    value_count = sum(group.column(column_index).num_values for group in groups)
    return _declared_size(metadata, [column_index]) > _MAX_MEAN_TEXT_BYTES * value_count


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


def _hub_features(schema: Schema) -> dict[str, Any]:
    """Return Hugging Face's description of each column, which has the names of numbered classes."""
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (KeyError, TypeError, ValueError):  # The file is not from the hub.
        return {}


def _decode(value: object, arrow_type: DataType, feature: Any) -> object:
    """Convert a Parquet value, and each value inside it, to what its author wrote.

    Bytes become text, and class numbers their names. `feature` is Hugging Face's description of the
    value, which lists those names, or None.
    """
    if isinstance(value, bytes):
        return _decode_text(value)
    if isinstance(value, float) and str(arrow_type) in _NARROW_FLOATS:
        # Widening turns 0.1 into 0.10000000149, but numpy prints the digits that were meant.
        return float(str(_NARROW_FLOATS[str(arrow_type)](value)))
    if isinstance(value, int):
        class_names = _member(feature, "names")
        if class_names and isinstance(class_names, list):
            return class_names[value] if 0 <= value < len(class_names) else None
    if isinstance(value, list) and hasattr(arrow_type, "value_type"):
        return [_decode(item, arrow_type.value_type, _item_feature(feature)) for item in value]
    if isinstance(value, dict) and hasattr(arrow_type, "field"):
        # The hub stores a sequence of objects as an object of lists.
        fields = _item_feature(feature)
        decoded = {
            name: _decode(item, arrow_type.field(name).type, _member(fields, name))
            for name, item in value.items()
        }
        # This is an embedded video or picture, whose bytes were not read.
        return decoded["path"] if set(decoded) == {"path"} else decoded
    return value


def _decode_text(value: bytes) -> str:
    """Decode bytes as UTF-8. Invalid ones give a cell that is refused if it is ever used."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        shown = value.decode(errors="replace")
        return UnreadableCell(shown, "holds bytes that are not UTF-8. Save the column as text.")


def _member(feature: Any, name: str) -> Any:
    return feature.get(name) if isinstance(feature, dict) else None


def _item_feature(feature: Any) -> Any:
    """Return the description of a list's items, which the hub writes in either of two ways."""
    if isinstance(feature, list) and feature:
        return feature[0]
    return _member(feature, "feature") or feature
