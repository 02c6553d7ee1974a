"""The rows of a Parquet file, or of the shards in which the hub keeps a split."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from vqa.common.errors import VqaError
from vqa.datasets.files.rows import NotAnnotations, Row, check_unpacked, column

_SHARD = re.compile(r"(.*)-(\d{5})-of-(\d{5})(?:-[0-9a-f]+)?\.parquet")


def shards(path: Path) -> tuple[Path, ...]:
    """All the files of the split that `path` is one of, in order."""
    if not (own := _SHARD.fullmatch(path.name)):
        return (path,)
    named = ((one, _SHARD.fullmatch(one.name)) for one in sorted(path.parent.iterdir()))
    found = tuple(one for one, match in named if match and match.group(1, 3) == own.group(1, 3))
    if len(found) != int(own[3]):
        raise VqaError(
            f"{path} is one of {int(own[3])} shards, and {len(found)} are there. Download the "
            "others; or, to use this one alone, rename it."
        )
    return found


def _label_names(schema: Any) -> dict[str, list[str]]:
    """The hub stores a class as its number, and the classes' names apart."""
    with suppress(KeyError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: one["names"] for name, one in features.items() if "names" in one}
    return {}


def _cell(value: Any, names: list[str] | None) -> Any:
    if isinstance(value, dict) and set(value) == {"path"}:  # a video or a picture, less its bytes
        return value["path"]
    if names and isinstance(value, int):
        return names[value] if 0 <= value < len(names) else None
    return value


def _rows(path: Path) -> Iterator[Row]:
    from pyarrow import parquet

    schema = parquet.read_metadata(path).schema
    leaves = [schema.column(index) for index in range(len(schema))]
    # Embedded videos are never read. As dictionaries, repeated texts are measured before they grow.
    kept = {
        i: leaf.path
        for i, leaf in enumerate(leaves)
        if leaf.physical_type != "BYTE_ARRAY" or str(leaf.logical_type) != "None"
    }
    with parquet.ParquetFile(
        path, read_dictionary=list(kept.values()), page_checksum_verification=True
    ) as file:
        groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
        chunks = [group.column(index) for group in groups for index in kept]
        check_unpacked(
            path, sum(max(one.total_uncompressed_size, 4 * one.num_values) for one in chunks)
        )
        labels, number, unpacked = _label_names(file.schema_arrow), 0, 0
        for group in range(file.metadata.num_row_groups):
            for batch in file.read_row_group(group, list(kept.values())).to_batches(16):
                records = batch.to_pylist()
                check_unpacked(path, unpacked := unpacked + len(str(records)))
                for record in records:
                    number += 1
                    cells = {
                        column(k): _cell(v, labels.get(k))
                        for k, v in record.items()
                        if not k.startswith("__index")
                    }
                    yield Row(path, f"row {number}", cells)


def parquet_rows(path: Path) -> Iterator[Row]:
    from pyarrow import ArrowException

    for shard in shards(path):
        try:
            yield from _rows(shard)
        except (ArrowException, OSError) as error:
            raise NotAnnotations(
                f"{shard} is not a whole Parquet file ({error!s:.100}). Download it again."
            ) from None
